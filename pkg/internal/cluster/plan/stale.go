package plan

import (
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
)

// checkNotStale refuses an exported file that would undo what another file's apply has done since, and
// one of a generation that the cluster has not had, against which nothing can be checked.
func checkNotStale(stored, wanted *state.Record, request Request) error {
	written := request.Written.Generation
	if written == 0 {
		return nil
	}
	if written > stored.Generation {
		return failure.Refuse(fmt.Sprintf("%s: this file is of generation %d, and the cluster is only at %d, as after a restore of an older backup", request.Written.Origin, written, stored.Generation),
			fmt.Sprintf("to apply it, set metadata.generation to %d, and check the plan with --dry-run; or make your edits in a new file from yurtadm config export", stored.Generation))
	}
	var problems []failure.Problem
	for _, d := range stored.ChangedByOtherFiles(wanted, request.FileID, written) {
		text := fmt.Sprintf("the cluster has %s, and this file has %s", d.From, d.To)
		switch {
		case d.From == "":
			text = "differs"
		case d.From == state.Listed:
			text = "the cluster has it, and this file does not"
		case d.To == state.Listed:
			text = "was removed, and this file still lists it"
		}
		problems = append(problems, failure.Problem{Where: string(d.Item), Text: text})
	}
	if len(problems) == 0 {
		return nil
	}
	return failure.Permanent(&failure.List{Problems: problems, Headline: fmt.Sprintf(
		"%s: this file is of generation %d, and another file has been applied since. Nothing was changed.\n"+
			"Make your edits in a new file from yurtadm config export. To overwrite these differences, set metadata.generation to %d.",
		request.Written.Origin, written, stored.Generation)})
}

// CheckDeletable refuses to end a cluster that has deletion protection. record is nil if none can be read.
// Only a file that says false overrules the record: that needs no API, and no export ever says so.
func CheckDeletable(cluster string, record *state.Record, file *bool) error {
	protected := record != nil && record.Spec.Protected()
	if file != nil {
		protected = *file
	}
	if !protected {
		return nil
	}
	return failure.Refuse("cluster "+cluster+" has deletion protection",
		"to end it, set spec.deletionProtection to false in its Clusterfile, and run yurtadm reset --all -f with that file")
}
