package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// updater runs one apply on a running cluster, from the stored record to the desired one. Each stage stores its
// part of the record after it has succeeded.
type updater struct {
	options          ApplyOptions
	session          *session.Session
	hostChanges      *plan.HostChanges
	current, desired *state.Desired
	images           *imageLoader
	// hosts holds the host found at each address in the Clusterfile and in the record. controlPlanes are those that have
	// the cluster's data, and keptControlPlanes are those that stay in the cluster.
	hosts                            map[string]*session.Host
	controlPlanes, keptControlPlanes []*session.Host

	// etcdOutOfSpace is true if etcd rejects writes because it is out of space.
	etcdOutOfSpace bool

	// applications are rendered once, by planObjects.
	applications *objects.Applications
	pruner       *pools.Pruner

	plan     *steps.Plan
	warnings []string
}

// planUpdate observes the cluster and plans every stage. It changes nothing, and also returns warnings.
func planUpdate(ctx context.Context, s *session.Session, requested *clusterfile.Cluster, o ApplyOptions) (*steps.Plan, []string, error) {
	u := &updater{options: o, session: s, plan: steps.NewPlan(s.StoredRecord.Spec.Name)}
	observe := u.observe
	if o.withoutSSH {
		observe = u.observeWithoutSSH
	}
	file, err := observe(ctx, requested)
	if err != nil {
		return nil, nil, err
	}
	history.NoteClusterImage(ctx, u.desired.Record.Image)
	daemons := &pools.Applier{Session: s, Current: u.current, Desired: u.desired, Pace: o.Pace, PoolWaves: o.PoolWaves, NoWait: o.NoWait, ForceConflicts: o.ForceConflicts, AllowDowngrade: o.AllowDowngrade}
	// docs/lifecycle.md gives the reasons for this order.
	for _, planStages := range []func(context.Context) error{
		u.planEtcdSpace,
		u.planPreparation,
		u.planImages,
		u.planSSHChanges,
		u.planAddresses,
		u.planControlPlaneTaints,
		u.planControlPlanes,
		func(ctx context.Context) error { return u.planInventory(ctx, daemons) },
		u.planObjects,
		func(ctx context.Context) error { return u.planPools(ctx, daemons) },
		u.planNodes,
		u.planSchedulableControlPlanes,
		func(ctx context.Context) error { return daemons.PlanTemplates(ctx, u.plan) },
		u.planSettings,
		func(ctx context.Context) error { return daemons.PlanPools(ctx, u.plan) },
		u.planNodeJoins,
		u.planNodeAndPoolRemovals,
		func(ctx context.Context) error { return u.planApplicationsAndFinish(ctx, file) },
	} {
		if err := planStages(ctx); err != nil {
			return nil, nil, err
		}
	}
	return u.plan, u.warnings, nil
}

// observe logs in to every host, plans which hosts to add and remove, and runs preflight. It returns the
// Clusterfile with its image names resolved to digests.
func (u *updater) observe(ctx context.Context, requested *clusterfile.Cluster) (*state.Record, error) {
	s := u.session
	all := s.LogIn(ctx, slices.Concat(s.StoredRecord.Spec.Hosts, s.LocalClusterfile.Hosts))
	u.hosts = byAddress(all)
	observed, err := s.Observe(ctx, all)
	if err != nil {
		return nil, err
	}
	if err := observed.Etcd.CheckQuorum(); err != nil {
		return nil, &failure.List{Headline: err.Error() + "\nNothing was changed.", Problems: session.LoginProblems(s.LogIn(ctx, state.ControlPlanes(s.StoredRecord.Spec)))}
	}
	u.etcdOutOfSpace = observed.Etcd.NoSpace
	images := &imageLoader{session: s, controlPlanes: s.EtcdHosts(), keepsPinnedPoolImages: u.options.isSpecFromRecord}
	file, err := images.resolveClusterfile(ctx, u.options.replaceImageKey)
	if err != nil {
		return nil, err
	}
	if u.hostChanges, err = plan.Apply(u.request(file, requested), observed); err != nil {
		return nil, err
	}
	if updates := u.hostChanges.AddressUpdates; len(updates) > 0 && u.options.isSpecFromRecord {
		return nil, failure.Refuse(fmt.Sprintf("%s is now node %s", updates[0].To, updates[0].Node), "correct the addresses in the Clusterfile, and run yurtadm apply first")
	}
	if u.current, u.desired, err = images.load(ctx, u.hostChanges.Current, u.hostChanges.Desired); err != nil {
		return nil, err
	}
	u.images = images
	u.warnings = append(u.warnings, render.AllHostSettingsWarnings(u.desired)...)
	return file, u.runPreflight(ctx, observed)
}

func (u *updater) request(file *state.Record, requested *clusterfile.Cluster) plan.Request {
	return plan.Request{Clusterfile: file, RawClusterfile: requested, ClusterfileID: u.session.ClusterfileID, Prune: u.options.Prune, ForceConflicts: u.options.ForceConflicts}
}

func (u *updater) runPreflight(ctx context.Context, observed *state.Observed) (err error) {
	m, changes := u.hostChanges, u.hostChanges.ControlPlanes
	for _, specHost := range m.Desired.Spec.Hosts {
		u.hosts[specHost.Address].Host.Host = specHost
	}
	u.keptControlPlanes = u.hostsAt(append(lists.Map(changes.Kept, func(s plan.KeptControlPlane) string { return s.Address }), lists.Map(changes.AddressChanges, func(m plan.AddressChange) string { return m.Address })...))
	u.controlPlanes = append(slices.Clone(u.keptControlPlanes), u.hostsAt(lists.Map(changes.Removed, func(r plan.Removal) string { return r.HostEntry.Address }))...)
	u.controlPlanes = lists.Filter(u.session.FilterInstalledControlPlanes(u.controlPlanes), func(h *session.Host) bool { return h.Observed.HasEtcdData })
	if err := readPKI(ctx, u.session, u.desired, u.keptControlPlanes); err != nil {
		return err
	}

	skipped := sets.New[string]()
	for _, host := range m.Skipped {
		skipped.Insert(host.Where)
		u.plan.Summary.Skipped = append(u.plan.Summary.Skipped, host.Where)
		u.warnings = append(u.warnings, host.Where+" is skipped: "+host.Text)
	}
	hosts := u.hostsAt(lists.Filter(addresses(m.Desired.Spec.Hosts), func(address string) bool { return !skipped.Has(address) }))
	preflight := hostPreflight{session: u.session, desired: u.desired, observed: observed, options: state.NodeOptions{IgnoredChecks: u.options.IgnoredChecks}, allowMissingEtcdData: true, freedNodeNames: m.FreedNodeNames()}
	warnings, err := preflight.run(ctx, hosts, session.ControlPlanes(hosts))
	u.warnings = append(u.warnings, warnings...)
	return err
}

func addresses(hosts []clusterfile.Host) []string {
	return lists.Map(hosts, func(h clusterfile.Host) string { return h.Address })
}

func (u *updater) hostsAt(addresses []string) []*session.Host {
	return lists.Map(addresses, func(address string) *session.Host { return u.hosts[address] })
}

func (u *updater) isUpgrade() bool {
	return !u.desired.Record.Image.HasSameDigest(&u.current.Record.Image)
}

// addRecordStage adds a stage that only changes the record.
func (u *updater) addRecordStage(name stepid.Name, edit func(stored *state.Record)) {
	u.plan.AddStage(name, func(ctx context.Context) error { return u.session.EditRecord(ctx, edit) })
}

func (u *updater) planEtcdSpace(ctx context.Context) error {
	u.controlPlaneBuilder().PlanEtcdSpace(ctx, u.plan, u.controlPlanes, u.etcdOutOfSpace)
	return nil
}

// planPreparation summarizes changed settings and skipped changes, restores a deleted record, and cleans up after
// an interrupted restore.
func (u *updater) planPreparation(ctx context.Context) error {
	s, summary := u.session, u.plan.Summary
	summary.AddSettings(u.current.Record, u.desired.Record)
	if !u.options.isSpecFromRecord {
		summary.AddConflicts(u.hostChanges)
	}
	for _, entry := range u.hostChanges.Unpruned {
		summary.Changes = append(summary.Changes, plan.Change{Host: entry.Address, ID: stepid.RemoveNode, Action: "remove node " + entry.Node, Needs: "--prune"})
	}
	if s.RecordDeleted() {
		summary.Add("", stepid.RestoreRecord.Named("restore cluster record (Secret kube-system/"+nodeconfig.RecordSecret+") from a control plane's copy"))
		u.plan.AddStage(stepid.RestoreRecord.Named("restore cluster record"), func(ctx context.Context) error { return steps.Do(ctx, s, steps.StoreRecord(s, s.StoredRecord)) })
	}
	// An interrupted restore leaves lists of revoked nodes on the hosts. The key nil stands for the whole cluster.
	if merge := objects.MergePreRestoreFiles(s, u.controlPlanes); len(steps.FindPending(ctx, []*steps.Step{merge})[nil]) > 0 {
		summary.Add("", merge.Name)
		// The merge of the saved lists of revoked nodes needs yurt-node, which may be broken until a later stage repairs it.
		u.plan.AddStage(merge.Name, func(ctx context.Context) error { return u.plan.DeferFailure(steps.Do(ctx, s, merge)) })
	}
	return nil
}

// planImages uploads new images to the control planes. If the cluster image changes, it also takes a backup.
func (u *updater) planImages(ctx context.Context) error {
	s, from, to := u.session, u.current.Record, u.desired.Record
	if u.isUpgrade() {
		if err := u.checkUpgrade(ctx); err != nil {
			return fmt.Errorf("cannot upgrade to image %s. Nothing was changed.\n%w", to.Image, err)
		}
		u.plan.Summary.Add("", stepid.UpgradeCluster.Named(fmt.Sprintf("upgrade from %s to %s, with Kubernetes %s", from.Image, to.Image, u.desired.Image.Kubernetes)))
	}
	if to.ImageKey != from.ImageKey {
		u.plan.Summary.Add("", stepid.TrustImageKey.Named("trust image signing key"))
		if u.options.withoutSSH { // The management API verifies the upload with the stored key.
			u.addRecordStage(stepid.TrustImageKey.Named("trust image signing key"), func(stored *state.Record) { stored.ImageKey = to.ImageKey })
		}
	}
	if err := u.images.planStore(ctx, u.plan, u.controlPlanes); err != nil {
		return err
	}
	if u.isUpgrade() && from.UpgradeTarget == nil {
		u.plan.Summary.Add("", stepid.BackUp.Named("back up cluster to the control planes first"))
		u.plan.AddStage(stepid.BackUp.Named("back up cluster"), func(ctx context.Context) error {
			if u.options.withoutSSH {
				return backUpWithoutSSH(ctx, s, u.images.api)
			}
			return backUpBeforeUpgrade(ctx, s, u.controlPlanes, to.Spec.Backup)
		})
	}
	u.addRecordStage(stepid.MarkApplyStarted.Named("mark apply as started"), func(stored *state.Record) {
		stored.Spec.Backup, stored.Spec.DeletionProtection = to.Spec.Backup, to.Spec.DeletionProtection
		if stored.ImageKey = to.ImageKey; u.isUpgrade() {
			stored.UpgradeTarget = &to.Image
		}
		if !u.plan.Summary.IsNoOp() {
			stored.ApplyStartTime = new(metav1.Now())
		}
	})
	return nil
}

// checkUpgrade rejects a new cluster image that Kubernetes, etcd or a pool does not support.
func (u *updater) checkUpgrade(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := u.session.API.List(ctx, &nodes); err != nil {
		return err
	}
	if err := plan.CheckUpgrade(u.current.Image, u.desired.Image, nodes.Items); err != nil {
		return err
	}
	if unreachable := session.ControlPlanes(u.hostsAt(u.plan.Summary.Skipped)); len(unreachable) > 0 {
		return fmt.Errorf("control plane %s is unreachable, and would not be upgraded\nrepair or replace it first", unreachable[0].Address)
	}
	if changed := u.hostChanges.ControlPlanes.AddressChanges; len(changed) > 0 {
		return fmt.Errorf("control plane %s has a new IP address\napply that change first, with the cluster's current image", changed[0].Address)
	}
	nodesIn := session.GroupByPool(nodes.Items)
	for _, pool := range u.desired.Record.Spec.Pools {
		if u.desired.PinnedImages[pool.Name] == nil {
			// true allows a kubelet downgrade: plan.CheckUpgrade has already rejected an older Kubernetes version.
			if err := pools.CheckImage(pool.Name, nodesIn[pool.Name], u.desired.Image, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// planObjects updates the addons, and repairs what was deleted or edited in the API.
func (u *updater) planObjects(ctx context.Context) error {
	api := objects.Builder{Session: u.session, Desired: u.desired}
	// The applications' shell commands run on the spec's first control plane that stays in the cluster.
	first := u.hosts[lists.Filter(addresses(u.desired.Record.Spec.Hosts), func(address string) bool { return slices.Contains(u.keptControlPlanes, u.hosts[address]) })[0]]
	// true allows changed applications to be installed again.
	applications, warnings, err := api.LoadApplications(ctx, first, true)
	if err != nil {
		return err
	}
	u.applications, u.warnings = applications, append(u.warnings, warnings...)
	u.planNeedingSSH(func() { u.plan.AddSteps(ctx, u.session, objects.RestoreRevokedNodes(u.session)) })
	// An earlier yurtadm recorded the image commands that have run by their position, and not by their digest.
	u.plan.AddSteps(ctx, u.session, applications.MigrateCommandNames())
	applications.PlanHelmAdoptionOfChangedCharts(ctx, u.plan, u.current)
	u.planNeedingSSH(func() {
		err = api.PlanKubeadmObjects(ctx, u.plan, func(ctx context.Context) error { return u.controlPlaneBuilder().UploadKubeadmConfig(ctx, first) })
	})
	if err != nil {
		return err
	}
	if err := api.PlanFeatureLabels(ctx, u.plan, u.current.Record.Spec); err != nil {
		return err
	}
	if err := api.PlanAddons(ctx, u.plan, applications, u.objectOptions()); err != nil {
		return err
	}
	return api.PlanLocalStorage(ctx, u.plan, u.objectOptions())
}

// planPools stores the values of new pools, and then updates the NodePools.
func (u *updater) planPools(ctx context.Context, applier *pools.Applier) error {
	warnings, err := applier.PlanValues(ctx, u.plan)
	u.warnings = append(u.warnings, warnings...)
	objects.Builder{Session: u.session, Desired: u.desired}.PlanNodePools(ctx, u.plan, u.current.Record)
	return err
}

func (u *updater) objectOptions() objects.ApplyOptions {
	return objects.ApplyOptions{Current: u.current, ForceConflicts: u.options.ForceConflicts}
}

// planSettings stores the image and the settings. It must come after all stages that compare old and new values.
func (u *updater) planSettings(context.Context) error {
	from, to := u.current.Record.Spec, u.desired.Record.Spec
	// A plan without SSH runs only if the control planes' kubeadm and kubelet configuration stays the same.
	if !u.options.withoutSSH && (u.isUpgrade() || from.ControlPlaneEndpoint != to.ControlPlaneEndpoint ||
		!equality.Semantic.DeepEqual(from.Kubeadm, to.Kubeadm) || !equality.Semantic.DeepEqual(from.Kubelet, to.Kubelet)) {
		u.plan.Summary.Add("", stepid.UploadKubeadmConfig.Named("upload kubeadm configuration"))
		u.plan.AddStage(stepid.UploadKubeadmConfig.Named("upload kubeadm configuration"), func(ctx context.Context) error {
			return u.controlPlaneBuilder().UploadKubeadmConfig(ctx, u.keptControlPlanes[0])
		})
	}
	u.addRecordStage(stepid.StoreSettings.Named("store cluster settings"), func(stored *state.Record) {
		spec := stored.Spec
		spec.Kubeadm, spec.Kubelet, spec.KubeProxy = to.Kubeadm, to.Kubelet, to.KubeProxy
		spec.HostAliases, spec.ControlPlaneEndpoint = to.HostAliases, to.ControlPlaneEndpoint
		spec.Registries, spec.MTU = to.Registries, to.MTU
		spec.Disable, spec.LocalStoragePath = to.Disable, to.LocalStoragePath
		for _, pool := range to.Pools {
			if listed := stored.Pool(pool.Name); listed != nil {
				listed.MTU = pool.MTU
			}
		}
		if u.isUpgrade() {
			stored.Image, stored.UpgradeTarget, spec.Image = u.desired.Record.Image, nil, to.Image
		}
	})
	return nil
}

// planApplicationsAndFinish installs new and changed applications, repairs the others, and stores the rest of the spec.
func (u *updater) planApplicationsAndFinish(ctx context.Context, file *state.Record) error {
	s, to := u.session, u.desired.Record.Spec
	u.addRecordStage(stepid.StoreApplicationSettings.Named("store application settings"), func(stored *state.Record) {
		stored.Spec.Env, stored.Spec.Configs, stored.Spec.Application = to.Env, to.Configs, to.Application
		stored.Spec.SSH, stored.Spec.Image = to.SSH, cmp.Or(to.Image, stored.Spec.Image)
	})
	if err := u.applications.Plan(ctx, u.plan, u.objectOptions()); err != nil {
		return err
	}
	if err := u.pruner.PlanRemovals(ctx, u.plan); err != nil {
		return err
	}
	// An application may have installed another default StorageClass.
	u.plan.AddStage(stepid.CheckDefaultStorageClass.Named("check default StorageClass"), objects.Builder{Session: s, Desired: u.desired}.ReconcileLocalStorageClass)
	u.addRecordStage(stepid.MarkApplyFinished.Named("mark apply as finished"), func(stored *state.Record) {
		// The record protects edits by other commands, such as join, from older Clusterfiles. A file without a
		// generation is always treated as older, so the protection ends for each value that the file has too.
		if s.LocalClusterfile.Generation == 0 {
			stored.DropMatchedEdits(file.SpecItemValues())
		}
		if !u.plan.HasFailures() {
			stored.ApplyStartTime = nil
		}
	})
	u.plan.AddStage(stepid.SaveLocalConfig.Named("save Clusterfile and kubeconfig"), func(context.Context) error { return s.SaveToHome() })
	return nil
}
