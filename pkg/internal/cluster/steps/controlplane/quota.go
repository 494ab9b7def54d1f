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

// PlanEtcdSpace frees space in an etcd that is at or near its quota, one member at a time. It comes
// before any write to the API, which an etcd with the alarm NOSPACE refuses.
func (b Builder) PlanEtcdSpace(ctx context.Context, p *steps.Plan, planes []*session.Host, noSpace bool) {
	s, quota := b.Session, etcdQuota(b.Desired.Record.Spec)
	var members []*session.Host
	for i, view := range session.EtcdViews(ctx, planes) {
		if view == nil || !noSpace && !view.Database.NearQuotaOnlyByFreePages() {
			continue
		}
		h := planes[i]
		members = append(members, h)
		list := []*steps.Step{b.shrinkEtcd(h)}
		if has := view.Database.Quota; noSpace && has > 0 && (quota == 0 || quota > has) {
			list = append(list, b.raiseQuota(h, quota))
		}
		for _, step := range list {
			p.Summary.Add(h.Address, step.Name)
		}
		p.AddStage(stepid.ReclaimEtcdSpace.Named("reclaim etcd space on "+h.Name()), func(ctx context.Context) error { return steps.Do(ctx, s, list...) })
	}
	if noSpace {
		p.AddSteps(ctx, s, steps.Always(stepid.DisarmEtcdAlarm.Named("disarm etcd NOSPACE alarm"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error {
			return disarm(ctx, s, members)
		}))
	}
}

// etcdQuota returns the quota that a spec gives etcd, as etcd.Database has it.
func etcdQuota(spec *clusterfile.Cluster) int64 {
	var flag int64
	if spec.Kubeadm != nil && spec.Kubeadm.Etcd.Local != nil {
		for _, arg := range spec.Kubeadm.Etcd.Local.ExtraArgs {
			if arg.Name == etcd.QuotaFlag {
				flag, _ = strconv.ParseInt(arg.Value, 0, 64) // etcd refuses what is no number, when its pod is replaced.
			}
		}
	}
	return etcd.Quota(flag)
}

// awaitStoppable waits for the member before this one to be back, and returns the members' health.
func awaitStoppable(ctx context.Context, s *session.Session, h *session.Host) (health etcd.Health, err error) {
	err = await.Until(ctx, "etcd to be able to do without "+h.Name(), etcdSettleLimit, func(ctx context.Context) error {
		health = session.AskEtcd(ctx, s.EtcdHosts())
		member, _ := etcd.At(health.Members, etcd.PeerURL(h.Has.IP))
		return health.CheckStop(member.ID)
	})
	if err != nil {
		return health, err
	}
	return health, s.CheckLock(ctx)
}

func (b Builder) shrinkEtcd(h *session.Host) *steps.Step {
	return steps.Always(stepid.DefragmentEtcd.Named("compact and defragment etcd"), []*session.Host{h}, func(ctx context.Context, h *session.Host) error {
		health, err := awaitStoppable(ctx, b.Session, h)
		if err == nil {
			err = etcd.Compact(ctx, h.Conn)
		}
		if err != nil {
			return err
		}
		return etcd.Defragment(ctx, h.Conn, health)
	})
}

// raiseQuota changes that one flag, as the rest of the spec may need an API that takes writes.
func (b Builder) raiseQuota(h *session.Host, quota int64) *steps.Step {
	return steps.Always(stepid.RaiseEtcdQuota.Named("raise etcd quota"), []*session.Host{h}, func(ctx context.Context, h *session.Host) error {
		const drafts = staticpod.DraftDir + "/manifests"
		manifest, err := host.ReadFile(ctx, h.Conn, staticpod.Etcd.In(state.GoodManifests))
		if err == nil {
			manifest, err = withQuota(manifest, quota)
		}
		if err == nil {
			err = h.Conn.Write(ctx, host.NewFile(staticpod.Etcd.In(drafts), 0o600, manifest))
		}
		if err == nil {
			_, err = awaitStoppable(ctx, b.Session, h)
		}
		if err != nil {
			return err
		}
		if err := podsOn(h).Replace(ctx, staticpod.Etcd, drafts); err != nil {
			return b.rollBack(ctx, h, err)
		}
		return h.Conn.Run(ctx, host.Script(staticpod.PlaceFile+`place "$1" "$2"; rm -rf "$3"`, staticpod.Etcd.In(drafts), staticpod.Etcd.In(state.GoodManifests), staticpod.DraftDir))
	})
}

// withQuota returns etcd's manifest with another quota. Zero disables that.
func withQuota(manifest []byte, quota int64) ([]byte, error) {
	var pod corev1.Pod
	if err := yaml.Unmarshal(manifest, &pod); err != nil || len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s is damaged", staticpod.Etcd.In(state.GoodManifests))
	}
	if quota == 0 {
		quota = -1
	}
	const flag = "--" + etcd.QuotaFlag + "="
	container := &pod.Spec.Containers[0]
	container.Command = append(slices.DeleteFunc(container.Command, func(arg string) bool { return strings.HasPrefix(arg, flag) }), flag+strconv.FormatInt(quota, 10))
	return yaml.Marshal(pod)
}

// disarm refuses while the next writes would raise the alarm again.
func disarm(ctx context.Context, s *session.Session, members []*session.Host) error {
	for i, view := range session.EtcdViews(ctx, members) {
		if view == nil {
			continue
		}
		if db := view.Database; db.Quota > 0 && db.Size > db.Quota-db.Quota/10 {
			return failure.Refuse(fmt.Sprintf("etcd on %s still has %s of its quota of %s after defragmentation, so it goes on refusing writes", members[i].Name(), ui.Bytes(db.Size), ui.Bytes(db.Quota)),
				fmt.Sprintf("delete objects, or set etcd's %s to %d in the Clusterfile's ClusterConfiguration; then run yurtadm apply again", etcd.QuotaFlag, 2*db.Quota))
		}
	}
	via, err := s.Voter(ctx, 0)
	if err != nil {
		return err
	}
	return etcd.Disarm(ctx, via.Conn)
}
