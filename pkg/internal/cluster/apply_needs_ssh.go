package cluster

import (
	"cmp"
	"errors"
	"reflect"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// reviewedFields are the fields of the spec whose whole effect on a host, if any, shows in steps.HostContent: the values
// that its steps would write there. A change of any other field needs SSH, so that a new setting is never stored without
// being applied.
type reviewedFields struct{ cluster, host, pool []string }

func specFieldsShownInHostContent() reviewedFields {
	return reviewedFields{
		cluster: []string{
			"Name", "Generation", "CACertHash", "Image", "ImageKey", "DeletionProtection", "Backup", "SSH", "Hosts", "Pools", "ControlPlaneEndpoint",
			"PodSubnet", "ServiceSubnet", "DNSDomain", "MTU", "Registries", "Kubeadm", "Kubelet", "KubeProxy", "Env", "HostAliases", "Configs",
			"Application", "Rollout", "PoolWaves", "Disable", "LocalStoragePath", "DefinedAt",
		},
		host: []string{"Address", "ControlPlane", "Schedulable", "Pool", "Labels", "Taints", "SSH", "Env", "DefinedAt"},
		pool: []string{"Name", "Image", "Labels", "Site", "Cloud", "MTU", "MetricsInterval", "DownloadRateLimit", "Values", "Rollout", "RemoteShell", "DefinedAt"},
	}
}

// hostComparison finds what a change of the spec or the image would do on hosts that this run does not log in to.
type hostComparison struct {
	current, desired *state.Desired
	// hosts are in both records. They have only their address, name, IP address and CPU architecture.
	hosts                    []*session.Host
	fieldsShownInHostContent reviewedFields
}

// changes returns the changes that need SSH.
func (c hostComparison) changes() ([]plan.Change, error) {
	changes, err := c.changedSteps(c.desired.Record, c.desired.Image)
	unreviewed := func(address, owner string, fields, reviewed []string) {
		for _, field := range lists.Filter(fields, func(field string) bool { return !slices.Contains(reviewed, field) }) {
			changes = append(changes, plan.Change{Host: address, ID: stepid.ChangeSetting, Action: "apply the setting " + field + " of " + owner, Needs: plan.NeedsSSH})
		}
	}
	from, to := c.current.Record, c.desired.Record
	unreviewed("", "the cluster", changedFields(from.Spec, to.Spec), c.fieldsShownInHostContent.cluster)
	for _, h := range to.Spec.Hosts {
		unreviewed(h.Address, "the host", changedFields(state.FindHost(from.Spec, h.Address), &h), c.fieldsShownInHostContent.host)
	}
	for _, pool := range to.Spec.Pools {
		unreviewed("", "pool "+pool.Name, changedFields(cmp.Or(from.Pool(pool.Name), &clusterfile.Pool{}), &pool), c.fieldsShownInHostContent.pool)
	}
	return changes, err
}

// causes returns a plan's lines for the settings that would need SSH if nothing else changed, and whether the image would.
func (c hostComparison) causes() (settings []plan.Change, isImage bool, err error) {
	from, to := c.current.Record, c.desired.Record
	for _, field := range changedFields(from.Spec, to.Spec) {
		if field == "Hosts" { // The plan lists added and removed hosts itself.
			continue
		}
		edited := from.Clone()
		reflect.ValueOf(edited.Spec).Elem().FieldByName(field).Set(reflect.ValueOf(to.Spec).Elem().FieldByName(field))
		changes, err := c.changedSteps(edited, c.current.Image)
		if err != nil {
			return nil, false, err
		}
		if len(changes) > 0 || !slices.Contains(c.fieldsShownInHostContent.cluster, field) {
			var summary plan.Summary
			summary.AddSettings(from, edited)
			settings = append(settings, summary.Changes...)
		}
	}
	changes, err := c.changedSteps(from, c.desired.Image)
	return settings, len(changes) > 0, err
}

// changedSteps returns the steps that would render something else with this record and image than with the current ones.
func (c hostComparison) changedSteps(record *state.Record, img *image.Image) (changes []plan.Change, err error) {
	// Each control plane has its own content, but all nodes of an architecture share one.
	type kind struct{ controlPlane, arch string }
	kindOf := func(h *session.Host) kind {
		if h.ControlPlane {
			return kind{controlPlane: h.Address}
		}
		return kind{arch: h.Observed.Facts.Arch}
	}
	for _, alike := range lists.Partition(c.hosts, kindOf) {
		before, beforeErr := c.content(*alike[0], c.current.Record, c.current.Image)
		after, afterErr := c.content(*alike[0], record, img)
		names, err := after.ChangedSince(before)
		if err := errors.Join(beforeErr, afterErr, err); err != nil {
			return nil, err
		}
		for _, h := range alike {
			for _, name := range names {
				changes = append(changes, plan.Change{Host: h.Address, ID: name.ID, Action: name.Text, Needs: plan.NeedsSSH})
			}
		}
	}
	return changes, nil
}

func (c hostComparison) content(h session.Host, record *state.Record, img *image.Image) (*steps.HostContent, error) {
	b, arch := provision.Builder{Desired: &state.Desired{Record: record, Image: img, SharedNodeConfig: record.SharedNodeConfig(img)}}, h.Observed.Facts.Arch
	if !h.ControlPlane {
		if !c.rollsOutPlainFiles() {
			h.Desired.Files = state.PlainFiles(img, image.Nodes)[arch]
		}
		return b.Content(&h), nil
	}
	programs, err := render.MultiArchRelease(img, record.Spec, image.ControlPlanes)
	h.SelectRelease(programs)
	h.Desired.Files = state.PlainFiles(img, image.ControlPlanes)[arch]
	return controlplane.Builder(b).Content(&h), err
}

// rollsOutPlainFiles reports whether every release that a node may run includes its plain files. Otherwise some node may
// get them only over SSH.
func (c hostComparison) rollsOutPlainFiles() bool {
	pinned := lists.Map(c.desired.DistinctPinnedImages(), func(img *source.ClusterImage) *image.Image { return img.Image })
	return !slices.ContainsFunc(append(pinned, c.current.Image, c.desired.Image), func(img *image.Image) bool {
		return img.Kubernetes != "" && !render.RollsOutPlainFiles(img)
	})
}

// changedFields returns the names of the fields in which two structs differ.
func changedFields[T any](from, to *T) (names []string) {
	a, b := reflect.ValueOf(from).Elem(), reflect.ValueOf(to).Elem()
	for i := range a.NumField() {
		if !reflect.DeepEqual(a.Field(i).Interface(), b.Field(i).Interface()) {
			names = append(names, a.Type().Field(i).Name)
		}
	}
	return names
}
