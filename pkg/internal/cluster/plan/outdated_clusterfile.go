package plan

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// checkClusterfileNotOutdated rejects an exported Clusterfile that would revert what another Clusterfile changed after
// the export. It also rejects a file whose generation is newer than the cluster's, because such a file cannot be
// checked.
func checkClusterfileNotOutdated(stored, desired *state.Record, request Request) error {
	fileGeneration := request.RawClusterfile.Generation
	if fileGeneration == 0 { // The file was not exported from a cluster.
		return nil
	}
	if fileGeneration > stored.Generation {
		return failure.Refuse(fmt.Sprintf("%s: this file has generation %d, but the cluster is only at %d, for example because an older backup was restored", request.RawClusterfile.DefinedAt, fileGeneration, stored.Generation),
			fmt.Sprintf("to apply it, set metadata.generation to %d, and check the plan with --dry-run; or make your edits in a new file from yurtadm config export", stored.Generation))
	}
	var problems []failure.Problem
	for _, d := range stored.ChangedByOtherClusterfiles(desired, request.ClusterfileID, fileGeneration) {
		text := fmt.Sprintf("the cluster has %s, and this file has %s", d.From, d.To)
		switch {
		case d.From == "": // The values are omitted, because they may be secrets.
			text = "differs"
		case d.From == state.HostOrPoolPresent:
			text = "the cluster has it, and this file does not"
		case d.To == state.HostOrPoolPresent:
			text = "was removed, and this file still lists it"
		}
		problems = append(problems, failure.Problem{Where: string(d.Item), Text: text})
	}
	if len(problems) == 0 {
		return nil
	}
	return failure.Permanent(&failure.List{Problems: problems, Headline: fmt.Sprintf(
		"%s: this file has generation %d, and another file has been applied since. Nothing was changed.\n"+
			"Make your edits in a new file from yurtadm config export. To overwrite these differences, set metadata.generation to %d.",
		request.RawClusterfile.DefinedAt, fileGeneration, stored.Generation)})
}

// CheckDeletable rejects the deletion of a cluster that has deletion protection. record is nil if it cannot be
// read. Only an explicit false in the Clusterfile turns off the record's protection: this works without the API
// server, and an exported file never contains false.
func CheckDeletable(cluster string, record *state.Record, protectedInFile *bool) error {
	protected := record != nil && record.Spec.HasDeletionProtection()
	if protectedInFile != nil {
		protected = *protectedInFile
	}
	if !protected {
		return nil
	}
	return failure.Refuse("cluster "+cluster+" has deletion protection",
		"to delete it, set spec.deletionProtection to false in its Clusterfile, and run yurtadm reset --all -f with that file")
}
