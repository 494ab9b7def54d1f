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

// checkPrograms finds nodes whose programs or kubelet settings differ from the desired ones. For a node it
// reads them from the pod of the programs daemon, and for a control plane from the host.
func (o *observed) checkPrograms() (findings []Finding) {
	if o.record == nil || o.isApplyRecent() {
		return nil
	}
	settings, err := yaml.Marshal(render.KubeletConfig(o.record.Spec))
	if err != nil {
		return []Finding{newCheckFailedFinding("the kubelet settings", err)}
	}
	wanted := release.ConfigFile{Path: state.KubeletConfigFile, Text: string(settings)}
	nodes := o.nodesByName()
	for _, h := range o.hosts {
		if node := nodes[h.node]; node != nil && h.ControlPlane && h.Observed.Release != nil && !slices.Contains(h.Observed.Release.Settings, wanted) {
			findings = append(findings, staleKubeletConfigFinding(node))
		}
	}
	if d := lists.Find(o.daemons, func(d *daemons.Daemon) bool { return d.Key() == render.ProgramsDaemonKey }); d != nil {
		findings = append(findings, o.checkProgramsDaemon(*d, wanted)...)
	}
	return findings
}

func staleKubeletConfigFinding(node *corev1.Node) Finding {
	return newNodeFinding(KubeletConfigStale, node, time.Time{}, "its kubelet configuration differs from the spec", "run yurtadm apply")
}

func (o *observed) checkProgramsDaemon(d daemons.Daemon, wanted release.ConfigFile) (findings []Finding) {
	nodes, poolLabels := o.nodesByName(), apps.PoolLabels{}
	for _, pool := range o.pools {
		poolLabels[pool.Name] = pool.Labels
	}
	// hasSettings is true for each revision that has the wanted kubelet settings. All pods of a revision have the same
	// release description, which is long, so it is parsed only once.
	hasSettings := map[string]bool{}
	for _, pod := range o.podsOf(d) {
		node, revision := nodes[pod.Spec.NodeName], pod.Labels[apps.RevisionLabel]
		if !isReady(node) || pod.DeletionTimestamp != nil || !o.isPastFaultGracePeriod(kube.NodeReadyCondition(node).LastTransitionTime.Time) {
			continue
		}
		subset, _ := d.Spec.SubsetOf(node, poolLabels) // An invalid subset is reported elsewhere, as a stalled rollout.
		progress := d.Status.Subset(subset)
		if progress == nil || progress.Phase == apps.PhaseProgressing || progress.Phase == apps.PhaseSoaking || !o.isPastFaultGracePeriod(progress.StartedAt.Time) {
			continue
		}
		if _, known := hasSettings[revision]; !known {
			hasSettings[revision] = slices.Contains(releaseSettingsOf(pod), wanted)
		}
		switch {
		case !progress.Phase.Complete() && revision != progress.TargetRevision:
			f := newNodeFinding(KubeletConfigStale, node, progress.StartedAt.Time,
				fmt.Sprintf("its programs or kubelet configuration differ from %s, because the rollout is %s", progress.TargetVersion, progress.Phase), rolloutNextStep(poolOf(node)))
			if progress.Phase != apps.PhasePaused && !progress.Phase.Stalled() {
				f.Severity = Warning // The node only waits for its turn in the rollout.
			}
			findings = append(findings, f)
		case !hasSettings[revision]:
			findings = append(findings, staleKubeletConfigFinding(node))
		}
	}
	return findings
}

func releaseSettingsOf(pod *corev1.Pod) []release.ConfigFile {
	for _, container := range pod.Spec.InitContainers {
		if variable := lists.Find(container.Env, func(v *corev1.EnvVar) bool { return v.Name == release.EnvVar }); variable != nil {
			multiArch, _ := release.Parse[release.MultiArch]([]byte(variable.Value)) // An invalid one has no settings.
			return multiArch.Settings
		}
	}
	return nil
}
