package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// ResetOptions select the hosts to reset. Exactly one of Hosts, Pool and All is set.
type ResetOptions struct {
	Hosts        []string
	Pool         string
	All          bool
	DrainTimeout time.Duration
	// DeleteVolumes deletes the data of the hosts' local volumes.
	DeleteVolumes bool
	Confirm       plan.ConfirmFunc
}

const resetAction = "reset host, and delete all cluster data on it"

// Reset removes hosts from the cluster, or with All deletes the cluster, and cleans up the hosts.
func Reset(ctx context.Context, s *session.Session, o ResetOptions) error {
	if o.All {
		return resetAll(ctx, s, o)
	}
	ctx, controlPlanes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	specHosts, err := hostsToReset(ctx, s, o)
	if err != nil {
		return err
	}
	history.NotePools(ctx, lists.Map(specHosts, func(h clusterfile.Host) string { return h.Pool })...)
	hosts := s.LogIn(ctx, specHosts)
	observed, err := s.Observe(ctx, hosts)
	if err != nil {
		return err
	}
	reset, err := plan.ResetHosts(addresses(specHosts), observed)
	if err != nil {
		return err
	}
	p, err := resetStages(ctx, s, reset, byAddress(hosts), controlPlanes, o)
	if err != nil {
		return err
	}
	if err := o.Confirm(p.Summary); err != nil {
		return err
	}
	return p.Run(ctx, s.Out)
}

func hostsToReset(ctx context.Context, s *session.Session, o ResetOptions) ([]clusterfile.Host, error) {
	if o.Pool == "" {
		return lists.Map(o.Hosts, func(address string) clusterfile.Host {
			return *cmp.Or(state.FindHost(s.StoredRecord.Spec, address), &clusterfile.Host{Address: address})
		}), nil
	}
	if _, err := s.FindPool(ctx, o.Pool); err != nil {
		return nil, err
	}
	hosts := lists.Filter(s.StoredRecord.Spec.Hosts, func(h clusterfile.Host) bool { return h.Pool == o.Pool && !h.ControlPlane })
	if kept := addresses(state.ControlPlanesIn(s.StoredRecord.Spec, o.Pool)); len(kept) > 0 {
		s.Out.Warn(fmt.Sprintf("--pool does not reset control planes (%s); name them with --hosts, or delete the cluster with --all", ui.JoinTruncated(kept)))
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("pool %s has no node that joined over SSH\nfor a node that joined by token, run yurtadm node remove, and yurtadm reset on the node", o.Pool)
	}
	return hosts, nil
}

// resetStages removes hosts in the same way as apply --prune, but makes no other changes.
func resetStages(ctx context.Context, s *session.Session, reset *plan.HostReset, hosts map[string]*session.Host, controlPlanes []*session.Host, o ResetOptions) (*steps.Plan, error) {
	p, record := steps.NewPlan(s.StoredRecord.Spec.Name), reset.Desired
	kept := lists.Filter(controlPlanes, func(h *session.Host) bool {
		return record.HostEntry(h.Address) != nil && record.HostEntry(h.Address).Node == h.Observed.Node()
	})
	desired := &state.Desired{Record: record}
	var err error
	removesControlPlanes := len(state.ControlPlanes(record.Spec)) < len(state.ControlPlanes(s.StoredRecord.Spec))
	if removesControlPlanes {
		if desired.SharedNodeConfig, err = s.ReadSharedConfig(ctx); err == nil {
			err = readPKI(ctx, s, desired, kept)
		}
		if err != nil {
			return nil, err
		}
		desired.SharedNodeConfig.ControlPlanes = record.APIEndpoints()
		p.AddStage(stepid.PublishNodeConfig.Named("publish node configuration"), func(ctx context.Context) error {
			return steps.Do(ctx, s, objects.Builder{Session: s, Desired: desired}.PublishNodeConfig())
		})
	}
	if err := remove.PlanHostRemovals(ctx, s, p, reset.Removals, remove.Options{Hosts: hosts, Spec: record.Spec, RemainingControlPlanes: kept, DrainTimeout: o.DrainTimeout, DeleteVolumes: o.DeleteVolumes}); err != nil {
		return nil, err
	}
	if removesControlPlanes {
		p.AddStage(stepid.WriteHostConfig.Named("write host configuration on control planes"), func(ctx context.Context) error {
			return steps.Do(ctx, s, provision.Builder{Session: s, Desired: desired}.WriteHostConfig(kept))
		})
	}
	for _, leftover := range reset.FormerNodes {
		p.Summary.AddDestructive(leftover.Address, stepid.ResetHost.Named("reset host, which is no longer a node"))
	}
	volumes, err := remove.PlanVolumes(ctx, p.Summary, hosts, reset.FormerNodes, o.DeleteVolumes)
	if err != nil {
		return nil, err
	}
	p.AddStage(stepid.ResetHosts.Named("reset hosts that are no longer nodes"), func(ctx context.Context) error { return remove.Wipe(ctx, s, hosts, volumes, reset.FormerNodes...) })
	return p, nil
}

// resetAll does not need the API server, because it is usually run on a broken cluster.
func resetAll(ctx context.Context, s *session.Session, o ResetOptions) error {
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	spec = state.CloneSpec(spec)
	if s.LocalClusterfile != nil {
		spec.Hosts = append(spec.Hosts, lists.Filter(s.LocalClusterfile.Hosts, func(h clusterfile.Host) bool { return state.FindHost(spec, h.Address) == nil })...)
	}
	hosts := s.LogIn(ctx, spec.Hosts)
	controlPlanes, err := s.LogInControlPlanes(ctx, spec)
	if err != nil {
		return err
	}
	reset, err := plan.ResetCluster(s.Cluster, session.HostStates(hosts))
	if err != nil {
		return err
	}
	if ctx, err = s.Lock(ctx, controlPlanes); err != nil {
		return err
	}
	if err := checkDeletable(ctx, s, controlPlanes); err != nil {
		return err
	}
	summary := describeResetAll(ctx, s, reset)
	volumes, err := remove.PlanVolumes(ctx, summary, byAddress(hosts), slices.Concat(reset.ControlPlanes, reset.Nodes), o.DeleteVolumes)
	if err != nil {
		return err
	}
	if err := o.Confirm(summary); err != nil {
		return err
	}
	for _, wipes := range [][]plan.Wipe{reset.Nodes, reset.ControlPlanes} {
		if err := remove.Wipe(ctx, s, byAddress(hosts), volumes, wipes...); err != nil {
			return err
		}
	}
	if problems := session.LoginProblems(hosts); len(problems) > 0 {
		return &failure.List{Headline: "These hosts were not reset. When they are reachable, run yurtadm reset on them.", Problems: problems}
	}
	s.Out.Print(fmt.Sprintf("Cluster %s is deleted: %s reset.", spec.Name, ui.Count(len(reset.Nodes)+len(reset.ControlPlanes), "host")))
	return s.Home.RemoveCluster(spec, s.Cluster)
}

// checkDeletable uses the control planes' copies of the record if the API server is down.
func checkDeletable(ctx context.Context, s *session.Session, controlPlanes []*session.Host) error {
	record := s.StoredRecord
	if record == nil {
		record, _ = session.NewestRecord(ctx, s.FilterInstalledControlPlanes(controlPlanes), nodeconfig.RecordCopyFile)
	}
	var inFile *bool
	// The Clusterfile saved in the home directory only reflects the record at this operator's last command.
	if s.LocalClusterfile != nil && (record == nil || !s.UsesSavedClusterfile()) {
		inFile = s.LocalClusterfile.DeletionProtection
	}
	return plan.CheckDeletable(s.Cluster.Name, record, inFile)
}

func describeResetAll(ctx context.Context, s *session.Session, reset *plan.ClusterReset) *plan.Summary {
	summary := plan.NewSummary(s.Cluster.Name)
	for _, wipe := range slices.Concat(reset.ControlPlanes, reset.Nodes) {
		summary.AddDestructive(wipe.Address, stepid.ResetHost.Named(resetAction))
	}
	if len(reset.ControlPlanes) > 0 {
		summary.Notes = append(summary.Notes, "the backups on the control planes are deleted too. To keep one, first run yurtadm backup -o FILE.")
	}
	for _, h := range reset.OtherCluster {
		summary.Notes = append(summary.Notes, h.Address+" is skipped, because it does not appear to belong to this cluster; if it does, run yurtadm reset on it.")
	}
	var nodes corev1.NodeList
	if s.StoredRecord != nil && s.API.List(ctx, &nodes) == nil {
		for _, node := range lists.Filter(nodes.Items, func(node corev1.Node) bool { return s.StoredRecord.HostOf(node.Name) == nil }) {
			summary.Notes = append(summary.Notes, "node "+node.Name+" joined by token; run yurtadm reset on it.")
		}
	}
	return summary
}

// ResetSelf resets the local machine without contacting the cluster. The options select no hosts.
func ResetSelf(ctx context.Context, o ResetOptions, allowControlPlane bool, out *ui.Progress) error {
	const otherHostsHint = "to reset other hosts, name them with --hosts, --pool or --all"
	notInstalled := errors.New("this machine was not set up by yurtadm\n" + otherHostsHint)
	if _, err := os.Stat(state.ConfigDir); runtime.GOOS != "linux" || err != nil {
		return notInstalled
	}
	if os.Geteuid() != 0 {
		return errors.New("resetting the local machine requires root\n" + otherHostsHint)
	}
	s := session.New("", nil, clusterfile.SSH{}, out)
	h, err := s.LocalHost(ctx, netip.Addr{})
	if err != nil {
		return err
	}
	if !h.Observed.Managed {
		return notInstalled
	}
	if h.Observed.HasEtcdData && !allowControlPlane {
		return errors.New("this host is a control plane, and its etcd member would not be removed from the cluster\nuse yurtadm reset --hosts, or add --yes to reset it anyway")
	}
	// Resetting the only control plane deletes the cluster.
	if record, _ := session.NewestRecord(ctx, []*session.Host{h}, nodeconfig.RecordCopyFile); record != nil && len(state.ControlPlanes(record.Spec)) == 1 && record.HostEntryByNodeName(h.Name()) != nil {
		if err := plan.CheckDeletable(record.Spec.Name, record, nil); err != nil {
			return err
		}
	}
	summary := plan.NewSummary(h.Observed.Cluster().Name)
	summary.AddDestructive(h.Address, stepid.ResetHost.Named(resetAction))
	hosts, wipes := byAddress([]*session.Host{h}), []plan.Wipe{{Address: h.Address, Machine: h.Observed.Fingerprint()}}
	volumes, err := remove.PlanVolumes(ctx, summary, hosts, wipes, o.DeleteVolumes)
	if err != nil {
		return err
	}
	if err := o.Confirm(summary); err != nil {
		return err
	}
	if err := remove.Wipe(ctx, s, hosts, volumes, wipes...); err != nil {
		return err
	}
	out.Print("This host is reset. If the cluster still lists it, remove it with: yurtadm node remove " + h.Name())
	return nil
}
