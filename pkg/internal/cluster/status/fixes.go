package status

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// checkFixes reads what each node's programs reported when they were staged.
func (o *observed) checkFixes() (found []Finding) {
	d := lists.Find(o.daemons, func(d *daemons.Daemon) bool { return d.Key() == render.ProgramsKey })
	if d == nil {
		return nil
	}
	nodes := o.nodesByName()
	for _, pod := range o.podsOf(*d) {
		staged := lists.Find(pod.Status.InitContainerStatuses, func(s *corev1.ContainerStatus) bool {
			return s.State.Terminated != nil && s.State.Terminated.ExitCode == 0
		})
		node := nodes[pod.Spec.NodeName]
		if staged == nil || node == nil || pod.DeletionTimestamp != nil {
			continue
		}
		missing := lists.Map(release.MissingFixes(staged.State.Terminated.Message), func(fix release.Fix) string { return string(fix) })
		if len(missing) == 0 {
			continue
		}
		cause, next := "running programs that lack the safety fixes "+strings.Join(missing, ", "), "run yurtadm upgrade --all with an image of this release"
		if pool := poolOf(node); o.isPinned(pool) {
			cause, next = cause+", as pool "+pool+" is pinned", "run yurtadm upgrade --pool "+pool+" with an image of this release"
		}
		f := nodeFinding(FixMissing, node, time.Time{}, cause, next)
		f.Severity = Warning
		found = append(found, f)
	}
	return found
}

func (o *observed) isPinned(pool string) bool {
	if o.record == nil {
		return false
	}
	pins := o.record.Pins(pool)
	return pins.Image != nil || len(pins.Daemons) > 0
}
