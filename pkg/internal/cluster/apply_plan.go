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
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// change is one apply on a running cluster, from the stored record to the desired one. Each stage
// stores its part of that once it has succeeded.
type change struct {
	options          ApplyOptions
	session          *session.Session
	membership       *plan.Membership
	current, desired *state.Desired
	images           *imageLoader
	// hosts has what answered at each address of the file and the record. Of those, planes are the
	// control planes that have the cluster's data, and staying those among them that remain.
	hosts           map[string]*session.Host
	planes, staying []*session.Host

	// noSpace says that etcd refuses writes.
	noSpace bool

	// applications are rendered once, by planObjects.
	applications *objects.Applications

	plan     *steps.Plan
	warnings []string
}

// planChange observes the cluster and plans every stage. It changes nothing, and also returns warnings.
func planChange(ctx context.Context, s *session.Session, asked *clusterfile.Cluster, o ApplyOptions) (*steps.Plan, []string, error) {
	c := &change{options: o, session: s, plan: steps.NewPlan(s.Stored.Spec.Name)}
	file, err := c.observe(ctx, asked)
	if err != nil {
		return nil, nil, err
	}
	daemons := &pools.Applier{Session: s, Current: c.current, Desired: c.desired, Pace: o.Pace, AllowDowngrade: o.AllowDowngrade}
	// docs/lifecycle.md gives the reasons for this order.
	for _, planStages := range []func(context.Context) error{
		c.planEtcdSpace,
		c.planStart,
		c.planImages,
		c.planAddresses,
		c.planControlPlanes,
		c.planObjects,
		c.planNodes,
		func(ctx context.Context) error { return daemons.PlanTemplates(ctx, c.plan) },
		c.planSettings,
		func(ctx context.Context) error { return daemons.PlanPools(ctx, c.plan) },
		c.planArrivals,
		c.planDepartures,
		func(ctx context.Context) error { return c.planEnd(ctx, file) },
	} {
		if err := planStages(ctx); err != nil {
			return nil, nil, err
		}
	}
	return c.plan, c.warnings, nil
}

// observe logs in to every host, has the planner decide who is in the cluster, and refuses the hosts
// that are unfit. It returns the file with its images resolved.
func (c *change) observe(ctx context.Context, asked *clusterfile.Cluster) (*state.Record, error) {
	s := c.session
	all := s.LogIn(ctx, slices.Concat(s.Stored.Spec.Hosts, s.Local.Hosts))
	c.hosts = byAddress(all)
	observed, err := s.Observe(ctx, all)
	if err != nil {
		return nil, err
	}
	if err := observed.Etcd.CheckQuorum(); err != nil {
		return nil, &failure.List{Headline: err.Error() + "\nNothing was changed.", Problems: session.LoginProblems(s.LogIn(ctx, state.ControlPlanes(s.Stored.Spec)))}
	}
	c.noSpace = observed.Etcd.NoSpace
	images := &imageLoader{session: s, planes: s.EtcdHosts()}
	file, err := images.resolveFile(ctx, c.options.replaceKey)
	if err != nil {
		return nil, err
	}
	if c.membership, err = plan.Apply(plan.Request{File: file, Written: asked, FileID: s.FileID, Prune: c.options.Prune}, observed); err != nil {
		return nil, err
	}
	if updates := c.membership.AddressUpdates; len(updates) > 0 && c.options.keepAddresses {
		return nil, failure.Refuse(fmt.Sprintf("%s is now the node %s", updates[0].To, updates[0].Node), "correct the addresses in the Clusterfile, and run yurtadm apply first")
	}
	if c.current, c.desired, err = images.load(ctx, c.membership.Current, c.membership.Desired); err != nil {
		return nil, err
	}
	c.images = images
	return file, c.admit(ctx, observed)
}

func (c *change) admit(ctx context.Context, observed *state.Observed) (err error) {
	m, planes := c.membership, c.membership.ControlPlanes
	for _, listed := range m.Desired.Spec.Hosts {
		c.hosts[listed.Address].Host.Host = listed
	}
	c.staying = c.at(append(lists.Map(planes.Staying, func(s plan.Staying) string { return s.Address }), lists.Map(planes.Moving, func(m plan.Move) string { return m.Address })...))
	c.planes = append(slices.Clone(c.staying), c.at(lists.Map(planes.Leaving, func(r plan.Removal) string { return r.Member.Address }))...)
	c.planes = lists.Filter(c.session.Installed(c.planes), func(h *session.Host) bool { return h.Has.EtcdData })
	if err := readKeys(ctx, c.session, c.desired, c.staying); err != nil {
		return err
	}

	skipped := sets.New[string]()
	for _, host := range m.Skipped {
		skipped.Insert(host.Where)
		c.plan.Summary.Skipped = append(c.plan.Summary.Skipped, host.Where)
		c.warnings = append(c.warnings, host.Where+" is skipped: "+host.Text)
	}
	hosts := c.at(lists.Filter(addresses(m.Desired.Spec.Hosts), func(address string) bool { return !skipped.Has(address) }))
	a := admission{session: c.session, desired: c.desired, observed: observed, options: state.NodeOptions{Ignore: c.options.Ignore}, replaces: true, freedNames: m.FreedNames()}
	warnings, err := a.admit(ctx, hosts, session.ControlPlanes(hosts))
	c.warnings = append(c.warnings, warnings...)
	return err
}

func addresses(hosts []clusterfile.Host) []string {
	return lists.Map(hosts, func(h clusterfile.Host) string { return h.Address })
}

func (c *change) at(addresses []string) []*session.Host {
	return lists.Map(addresses, func(address string) *session.Host { return c.hosts[address] })
}

func (c *change) upgrading() bool { return !c.desired.Record.Image.Same(&c.current.Record.Image) }

// storeStage adds a stage that only changes the record.
func (c *change) storeStage(name stepid.Name, edit func(stored *state.Record)) {
	c.plan.AddStage(name, func(ctx context.Context) error { return c.session.EditRecord(ctx, edit) })
}

func (c *change) planEtcdSpace(ctx context.Context) error {
	c.controlPlanes().PlanEtcdSpace(ctx, c.plan, c.planes, c.noSpace)
	return nil
}

// nameSettings lists the settings that change. The stages name hosts, pools and images themselves.
func (c *change) nameSettings() {
	for _, d := range c.current.Record.Diff(c.desired.Record) {
		address, ofHost := d.Of.Host()
		switch {
		case d.Membership, d.Item == state.PoolOfHost(address):
		case !ofHost:
			c.plan.Summary.Add("", stepid.ChangeSetting.Named(d.String()))
		case !c.hosts[address].ControlPlane || !slices.Contains(c.plan.Summary.Skipped, address):
			c.plan.Summary.Add(address, stepid.ChangeSetting.Named(d.String()))
		}
	}
}

// planStart says which settings change and what is left out, puts back a record that was deleted, and
// cleans up after an interrupted restore.
func (c *change) planStart(ctx context.Context) error {
	s, summary := c.session, c.plan.Summary
	c.nameSettings()
	for _, item := range c.membership.SetAside {
		summary.SetAside = append(summary.SetAside, item)
		summary.Notes = append(summary.Notes, fmt.Sprintf("%s stays as it is: a command changed it after this file was written. yurtadm config export prints the current one.", item))
	}
	for _, member := range c.membership.Unpruned {
		summary.Changes = append(summary.Changes, plan.Change{Host: member.Address, ID: stepid.RemoveNode, Action: "remove node " + member.Node, Needs: "--prune"})
	}
	if s.RecordDeleted() {
		summary.Add("", stepid.RestoreRecord.Named("restore cluster record (Secret kube-system/"+nodeconfig.RecordSecret+") from a control plane's copy"))
		c.plan.AddStage(stepid.RestoreRecord.Named("restore cluster record"), func(ctx context.Context) error { return steps.Do(ctx, s, steps.StoreRecord(s, s.Stored)) })
	}
	if merge := objects.MergeRestoreFiles(s, c.planes); len(steps.Due(ctx, []*steps.Step{merge})[nil]) > 0 {
		summary.Add("", merge.Name)
		// It needs yurt-node, which only a later stage may repair.
		c.plan.AddStage(merge.Name, func(ctx context.Context) error { return c.plan.Defer(steps.Do(ctx, s, merge)) })
	}
	return nil
}

// planImages brings new images to the control planes. Before the cluster's own changes, it takes a backup.
func (c *change) planImages(ctx context.Context) error {
	s, from, to := c.session, c.current.Record, c.desired.Record
	if c.upgrading() {
		if err := c.checkUpgrade(ctx); err != nil {
			return fmt.Errorf("cannot move to the image %s. Nothing was changed.\n%w", to.Image, err)
		}
		c.plan.Summary.Add("", stepid.UpgradeCluster.Named(fmt.Sprintf("upgrade from %s to %s, with Kubernetes %s", from.Image, to.Image, c.desired.Image.Kubernetes)))
	}
	if to.ImageKey != from.ImageKey {
		c.plan.Summary.Add("", stepid.TrustImageKey.Named("trust image signing key"))
	}
	if err := c.images.planStore(ctx, c.plan, c.planes); err != nil {
		return err
	}
	if c.upgrading() && from.Upgrading == nil {
		c.plan.Summary.Add("", stepid.BackUp.Named("first back up cluster on the control planes"))
		c.plan.AddStage(stepid.BackUp.Named("back up cluster"), func(ctx context.Context) error { return backUpBeforeUpgrade(ctx, s, c.planes, to.Spec.Backup) })
	}
	c.storeStage(stepid.MarkApplyStarted.Named("mark apply as started"), func(stored *state.Record) {
		stored.Spec.Backup, stored.Spec.DeletionProtection = to.Spec.Backup, to.Spec.DeletionProtection
		if stored.ImageKey = to.ImageKey; c.upgrading() {
			stored.Upgrading = &to.Image
		}
		if !c.plan.Summary.Idle() {
			stored.Applying = new(metav1.Now())
		}
	})
	return nil
}

// checkUpgrade refuses a new image for the cluster that Kubernetes, etcd or a pool could not take.
func (c *change) checkUpgrade(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := c.session.API.List(ctx, &nodes); err != nil {
		return err
	}
	if err := plan.CheckUpgrade(c.current.Image, c.desired.Image, nodes.Items); err != nil {
		return err
	}
	if away := session.ControlPlanes(c.at(c.plan.Summary.Skipped)); len(away) > 0 {
		return fmt.Errorf("the control plane %s cannot be reached, and would stay behind\nbring it back or replace it first", away[0].Address)
	}
	if moving := c.membership.ControlPlanes.Moving; len(moving) > 0 {
		return fmt.Errorf("the control plane %s has a new IP address\nfirst apply that, with the cluster's present image", moving[0].Address)
	}
	for _, pool := range c.desired.Record.Spec.Pools {
		if c.desired.Pinned[pool.Name] == nil {
			if err := pools.CheckImage(ctx, c.session, pool.Name, c.desired.Image, true); err != nil {
				return err
			}
		}
	}
	return nil
}

// planObjects updates the addons and the NodePools, and repairs what was deleted or edited in the API.
func (c *change) planObjects(ctx context.Context) error {
	api := objects.Builder{Session: c.session, Desired: c.desired}
	// The applications' commands run on the first control plane of the spec that stays.
	first := c.hosts[lists.Filter(addresses(c.desired.Record.Spec.Hosts), func(address string) bool { return slices.Contains(c.staying, c.hosts[address]) })[0]]
	applications, warnings, err := api.Applications(ctx, first, true)
	if err != nil {
		return err
	}
	c.applications, c.warnings = applications, append(c.warnings, warnings...)
	c.plan.AddSteps(ctx, c.session, objects.RestoreRevoked(c.session))
	c.plan.AddSteps(ctx, c.session, applications.MigrateRecord())
	if err := api.PlanKubeadmObjects(ctx, c.plan, func(ctx context.Context) error { return c.controlPlanes().UploadKubeadmConfig(ctx, first) }); err != nil {
		return err
	}
	if err := api.PlanAddons(ctx, c.plan, applications, c.objectOptions()); err != nil {
		return err
	}
	api.PlanNodePools(ctx, c.plan, c.current.Record)
	return nil
}

func (c *change) objectOptions() objects.ApplyOptions {
	return objects.ApplyOptions{Current: c.current, ForceConflicts: c.options.ForceConflicts}
}

// planSettings stores the image and the settings, once all that is found by comparing old and new is done.
func (c *change) planSettings(context.Context) error {
	from, to := c.current.Record.Spec, c.desired.Record.Spec
	if c.upgrading() || from.ControlPlaneEndpoint != to.ControlPlaneEndpoint ||
		!equality.Semantic.DeepEqual(from.Kubeadm, to.Kubeadm) || !equality.Semantic.DeepEqual(from.Kubelet, to.Kubelet) {
		c.plan.Summary.Add("", stepid.UploadKubeadmConfig.Named("upload kubeadm configuration"))
		c.plan.AddStage(stepid.UploadKubeadmConfig.Named("upload kubeadm configuration"), func(ctx context.Context) error { return c.controlPlanes().UploadKubeadmConfig(ctx, c.staying[0]) })
	}
	c.storeStage(stepid.StoreSettings.Named("store cluster settings"), func(stored *state.Record) {
		spec := stored.Spec
		spec.Kubeadm, spec.Kubelet, spec.KubeProxy = to.Kubeadm, to.Kubelet, to.KubeProxy
		spec.HostAliases, spec.ControlPlaneEndpoint = to.HostAliases, to.ControlPlaneEndpoint
		if c.upgrading() {
			stored.Image, stored.Upgrading, spec.Image = c.desired.Record.Image, nil, to.Image
		}
	})
	return nil
}

// planEnd installs the image's applications that are new or changed, repairs the others, and stores the rest of the spec.
func (c *change) planEnd(ctx context.Context, file *state.Record) error {
	s, to := c.session, c.desired.Record.Spec
	c.storeStage(stepid.StoreApplicationSettings.Named("store application settings"), func(stored *state.Record) {
		stored.Spec.Env, stored.Spec.Configs, stored.Spec.Application = to.Env, to.Configs, to.Application
		stored.Spec.SSH, stored.Spec.Image = to.SSH, cmp.Or(to.Image, stored.Spec.Image)
	})
	if err := c.applications.Plan(ctx, c.plan, c.objectOptions()); err != nil {
		return err
	}
	c.storeStage(stepid.MarkApplyFinished.Named("mark apply as finished"), func(stored *state.Record) {
		if s.Local.Generation == 0 {
			stored.DropMatchedEdits(file.Items())
		}
		if !c.plan.Failed() {
			stored.Applying = nil
		}
	})
	c.plan.AddStage(stepid.SaveLocalConfig.Named("save Clusterfile and kubeconfig"), func(context.Context) error { return s.Save() })
	return nil
}
