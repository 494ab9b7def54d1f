package controlplane

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// PlanEtcdSpace frees space in an etcd that is at or near its quota, one member at a time. It must run before
// any API write, which etcd rejects while the NOSPACE alarm is active. noSpace is true if it is active now.
func (b Builder) PlanEtcdSpace(ctx context.Context, p *steps.Plan, controlPlanes []*session.Host, noSpace bool) {
	s, quota := b.Session, etcdQuota(b.Desired.Record.Spec)
	var members []*session.Host
	for i, status := range session.EtcdMemberStatuses(ctx, controlPlanes) {
		if status == nil || !noSpace && !status.Database.IsNearQuotaFromFragmentation() {
			continue
		}
		h := controlPlanes[i]
		members = append(members, h)
		list := []*steps.Step{b.defragmentEtcd(h)}
		if current := status.Database.Quota; noSpace && current > 0 && (quota == 0 || quota > current) {
			list = append(list, b.raiseQuota(h, quota))
		}
		for _, step := range list {
			p.Summary.Add(h.Address, step.Name)
		}
		p.AddStage(stepid.ReclaimEtcdSpace.Named("reclaim etcd space on "+h.Name()), func(ctx context.Context) error { return steps.Do(ctx, s, list...) })
	}
	if noSpace {
		p.AddSteps(ctx, s, steps.Always(stepid.DisarmEtcdAlarm.Named("disarm etcd NOSPACE alarm"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error {
			return disarmNoSpaceAlarm(ctx, s, members)
		}))
	}
}

// etcdQuota returns the etcd quota that a spec sets, in bytes. As in etcd.Database, 0 means no quota.
func etcdQuota(spec *clusterfile.Cluster) int64 {
	var flag int64
	if spec.Kubeadm != nil && spec.Kubeadm.Etcd.Local != nil {
		for _, arg := range spec.Kubeadm.Etcd.Local.ExtraArgs {
			if arg.Name == etcd.QuotaFlag {
				flag, _ = strconv.ParseInt(arg.Value, 0, 64) // etcd rejects an invalid number when its pod is replaced.
			}
		}
	}
	return etcd.EffectiveQuota(flag)
}

// awaitSafeToStop waits until etcd keeps its quorum without this member, as the previous member may still be
// restarting. It returns the members' health.
func awaitSafeToStop(ctx context.Context, s *session.Session, h *session.Host) (health etcd.Health, err error) {
	err = await.Until(ctx, "etcd to have quorum without "+h.Name(), etcdElectionTimeout, func(ctx context.Context) error {
		health = session.EtcdHealth(ctx, s.EtcdHosts())
		member, _ := etcd.FindMember(health.Members, etcd.PeerURL(h.Observed.IP))
		return health.CheckStop(member.ID)
	})
	if err != nil {
		return health, err
	}
	return health, s.CheckLock(ctx)
}

func (b Builder) defragmentEtcd(h *session.Host) *steps.Step {
	return steps.Always(stepid.DefragmentEtcd.Named("compact and defragment etcd"), []*session.Host{h}, func(ctx context.Context, h *session.Host) error {
		health, err := awaitSafeToStop(ctx, b.Session, h)
		if err == nil {
			err = etcd.Compact(ctx, h.Conn)
		}
		if err != nil {
			return err
		}
		return etcd.Defragment(ctx, h.Conn, health)
	})
}

// raiseQuota changes only the quota flag, because applying the rest of the spec may need a writable API.
func (b Builder) raiseQuota(h *session.Host, quota int64) *steps.Step {
	return steps.Always(stepid.RaiseEtcdQuota.Named("raise etcd quota"), []*session.Host{h}, func(ctx context.Context, h *session.Host) error {
		const stagedManifests = staticpod.StagingDir + "/manifests"
		manifest, err := host.ReadFile(ctx, h.Conn, staticpod.Etcd.ManifestPath(state.LastGoodManifestsDir))
		if err == nil {
			manifest, err = withQuota(manifest, quota)
		}
		if err == nil {
			err = h.Conn.Write(ctx, host.NewFile(staticpod.Etcd.ManifestPath(stagedManifests), 0o600, manifest))
		}
		if err == nil {
			_, err = awaitSafeToStop(ctx, b.Session, h)
		}
		if err != nil {
			return err
		}
		if err := staticPodsOn(h).Replace(ctx, staticpod.Etcd, stagedManifests); err != nil {
			return b.rollBack(ctx, h, err)
		}
		// place copies a file atomically.
		return h.Conn.Run(ctx, host.Script(staticpod.PlaceFileScript+`place "$1" "$2"; rm -rf "$3"`, staticpod.Etcd.ManifestPath(stagedManifests), staticpod.Etcd.ManifestPath(state.LastGoodManifestsDir), staticpod.StagingDir))
	})
}

// withQuota returns etcd's manifest with a new quota. Zero disables the quota.
func withQuota(manifest []byte, quota int64) ([]byte, error) {
	var pod corev1.Pod
	if err := yaml.Unmarshal(manifest, &pod); err != nil || len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s is not a valid Pod manifest", staticpod.Etcd.ManifestPath(state.LastGoodManifestsDir))
	}
	if quota == 0 {
		quota = -1
	}
	const flag = "--" + etcd.QuotaFlag + "="
	container := &pod.Spec.Containers[0]
	container.Command = append(slices.DeleteFunc(container.Command, func(arg string) bool { return strings.HasPrefix(arg, flag) }), flag+strconv.FormatInt(quota, 10))
	return yaml.Marshal(pod)
}

// disarmNoSpaceAlarm clears the alarm. It fails if the next writes would raise the alarm again.
func disarmNoSpaceAlarm(ctx context.Context, s *session.Session, members []*session.Host) error {
	for i, status := range session.EtcdMemberStatuses(ctx, members) {
		if status == nil {
			continue
		}
		if db := status.Database; db.Quota > 0 && db.Size > db.Quota-db.Quota/10 {
			return failure.Refuse(fmt.Sprintf("etcd on %s still uses %s of its %s quota after defragmentation, so it continues to reject writes", members[i].Name(), ui.Bytes(db.Size), ui.Bytes(db.Quota)),
				fmt.Sprintf("delete objects, or set etcd's %s to %d in the Clusterfile's ClusterConfiguration; then run yurtadm apply again", etcd.QuotaFlag, 2*db.Quota))
		}
	}
	voter, err := s.FindEtcdVoter(ctx, session.ExcludeNoMember)
	if err != nil {
		return err
	}
	return etcd.DisarmNoSpaceAlarm(ctx, voter.Conn)
}
