package status

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// checkPrograms finds nodes that run other programs or kubelet settings than they are to. For a node
// the pod of the programs daemon says what it runs, and for a control plane its host does.
func (o *observed) checkPrograms() (found []Finding) {
	if o.record == nil || o.applyJustBegan() {
		return nil
	}
	settings, err := yaml.Marshal(render.KubeletConfig(o.record.Spec))
	if err != nil {
		return []Finding{checkFailed("the kubelet settings", err)}
	}
	wanted := release.Setting{Path: state.KubeletConfigFile, Text: string(settings)}
	nodes := o.nodesByName()
	for _, h := range o.hosts {
		if node := nodes[h.node]; node != nil && h.ControlPlane && h.Has.Release != nil && !slices.Contains(h.Has.Release.Settings, wanted) {
			found = append(found, otherSettings(node))
		}
	}
	if d := lists.Find(o.daemons, func(d *daemons.Daemon) bool { return d.Key() == render.ProgramsKey }); d != nil {
		found = append(found, o.checkProgramsDaemon(*d, wanted)...)
	}
	return found
}

func otherSettings(node *corev1.Node) Finding {
	return nodeFinding(KubeletConfigStale, node, time.Time{}, "running other kubelet settings than the spec's", "run yurtadm apply")
}

func (o *observed) checkProgramsDaemon(d daemons.Daemon, wanted release.Setting) (found []Finding) {
	nodes, poolLabels := o.nodesByName(), apps.PoolLabels{}
	for _, pool := range o.pools {
		poolLabels[pool.Name] = pool.Labels
	}
	// All pods of a revision have one offer, which is long.
	hasSettings := map[string]bool{}
	for _, pod := range o.podsOf(d) {
		node, revision := nodes[pod.Spec.NodeName], pod.Labels[apps.RevisionLabel]
		if !isReady(node) || pod.DeletionTimestamp != nil || !o.lasted(kube.NodeReady(node).LastTransitionTime.Time) {
			continue
		}
		subset, _ := d.Spec.SubsetOf(node, poolLabels) // An invalid subset is a stalled rollout.
		progress := d.Status.Subset(subset)
		if progress == nil || progress.Phase == apps.PhaseProgressing || progress.Phase == apps.PhaseSoaking || !o.lasted(progress.StartedAt.Time) {
			continue
		}
		if _, known := hasSettings[revision]; !known {
			hasSettings[revision] = slices.Contains(offeredSettings(pod), wanted)
		}
		switch {
		case !progress.Phase.Complete() && revision != progress.TargetRevision:
			f := nodeFinding(KubeletConfigStale, node, progress.StartedAt.Time,
				fmt.Sprintf("running other programs or kubelet settings than %s, as the rollout is %s", progress.TargetVersion, progress.Phase), seeRollout(poolOf(node)))
			if progress.Phase != apps.PhasePaused && !progress.Phase.Stalled() {
				f.Severity = Warning // It waits as its strategy says.
			}
			found = append(found, f)
		case !hasSettings[revision]:
			found = append(found, otherSettings(node))
		}
	}
	return found
}

func offeredSettings(pod *corev1.Pod) []release.Setting {
	for _, container := range pod.Spec.InitContainers {
		if variable := lists.Find(container.Env, func(v *corev1.EnvVar) bool { return v.Name == release.Variable }); variable != nil {
			offer, _ := release.Parse[release.Offer]([]byte(variable.Value)) // One that is damaged has no settings.
			return offer.Settings
		}
	}
	return nil
}
