package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// applyWithoutSSH is Apply with a kubeconfig.
func (o ApplyOptions) applyWithoutSSH(ctx context.Context, s *session.Session, requested *clusterfile.Cluster) (*plan.Summary, error) {
	if err := s.ConnectWithKubeconfig(ctx, o.Kubeconfig); err != nil {
		return nil, err
	}
	o.withoutSSH = true
	confirm := o.Confirm
	o.Confirm = func(summary *plan.Summary) error {
		if summary.RequiresSSH() && !o.DryRun {
			return summary.SSHRequiredError("Apply this file with an SSH key, and without --kubeconfig.")
		}
		return confirm(summary)
	}
	ctx, err := o.lock(ctx, s, nil)
	if err != nil {
		return nil, err
	}
	return o.updateCluster(ctx, s, requested)
}

// upgradeAllWithKubeconfig runs upgrade without SSH. It runs it again over SSH if the plan needs that, and this user
// can log in. upgrade must change nothing before its plan is confirmed.
func (o ApplyOptions) upgradeAllWithKubeconfig(ctx context.Context, s *session.Session, upgrade func(context.Context, ApplyOptions) error) error {
	if err := s.RequireRecord(); err != nil {
		return err
	}
	errUseSSH := errors.New("the plan needs SSH")
	first := o
	first.withoutSSH = true
	first.Confirm = func(summary *plan.Summary) error {
		if !summary.RequiresSSH() {
			return o.Confirm(summary)
		}
		controlPlanes, err := s.LogInControlPlanes(ctx, s.StoredRecord.Spec)
		switch err := cmp.Or(err, session.CheckMajority(controlPlanes)); {
		case err == nil:
			return errUseSSH
		case !o.DryRun:
			return fmt.Errorf("%w\n\n%w", summary.SSHRequiredError("Run the command again with an SSH key for the hosts."), err)
		}
		return o.Confirm(summary)
	}
	locked, err := first.lock(ctx, s, nil)
	if err == nil {
		err = upgrade(locked, first)
	}
	if !errors.Is(err, errUseSSH) {
		return err
	}
	s.Unlock() // A run with SSH takes the Lease anew: it restarts the API servers, so it must tolerate failed renewals.
	if ctx, _, err = s.LockCluster(ctx); err != nil {
		return err
	}
	return upgrade(ctx, o)
}

// observeWithoutSSH is observe for a run that logs in to no host. It leaves the updater without hosts to repair, add or
// remove, so the stages for those are empty.
func (u *updater) observeWithoutSSH(ctx context.Context, requested *clusterfile.Cluster) (*state.Record, error) {
	s := u.session
	observed, err := s.Observe(ctx, nil)
	if err != nil {
		return nil, err
	}
	api, err := s.Management(ctx)
	if err != nil {
		return nil, err
	}
	u.images = &imageLoader{session: s, api: api, keepsPinnedPoolImages: u.options.isSpecFromRecord}
	file, err := u.images.resolveClusterfile(ctx, u.options.replaceImageKey)
	if err != nil {
		return nil, err
	}
	if u.hostChanges, err = plan.ApplyWithoutSSH(u.request(file, requested), observed); err != nil {
		return nil, err
	}
	if u.current, u.desired, err = u.images.load(ctx, u.hostChanges.Current, u.hostChanges.Desired); err != nil {
		return nil, err
	}
	u.warnings = append(u.warnings, render.AllHostSettingsWarnings(u.desired)...)
	u.desired.SharedNodeConfig = u.desired.Record.SharedNodeConfig(u.desired.Image)
	hosts := recordedHosts(u.desired, observed.Nodes)
	u.hosts, u.keptControlPlanes = byAddress(hosts), session.ControlPlanes(hosts)

	summary := u.plan.Summary
	summary.HostsNotChecked = true
	summary.Notes = append(summary.Notes, "the hosts were not checked, because this plan was made without SSH.")
	if u.current.Record.ApplyStartTime != nil {
		summary.Notes = append(summary.Notes, "an earlier apply has not finished. If it ran over SSH, it may have changed only some hosts: run apply over SSH to check them.")
	}
	return file, nil
}

// recordedHosts returns the hosts as the record and their Nodes describe them. They have no connection.
func recordedHosts(desired *state.Desired, nodes map[string]state.Node) []*session.Host {
	return lists.Map(desired.Record.Spec.Hosts, func(specHost clusterfile.Host) *session.Host {
		entry := desired.Record.HostEntry(specHost.Address)
		// A host whose Node has no architecture must join again, so the guess affects only a plan that is refused.
		arch := cmp.Or(nodes[entry.Node].Arch, desired.Image.Architectures()[0])
		return &session.Host{Host: state.Host{
			Host: specHost, Observed: state.ObservedHost{IP: entry.IP, Facts: &host.Facts{Arch: arch}}, Desired: state.DesiredHost{Name: entry.Node},
		}}
	})
}

// planSSHChanges adds to a plan without SSH what the stages for hosts would have done, and marks the settings that cause it.
func (u *updater) planSSHChanges(context.Context) error {
	if !u.options.withoutSSH {
		return nil
	}
	comparison := hostComparison{current: u.current, desired: u.desired, hosts: u.hostsAt(addresses(u.desired.Record.Spec.Hosts)), fieldsShownInHostContent: specFieldsShownInHostContent()}
	changes, err := comparison.changes()
	if err != nil {
		return err
	}
	summary := u.plan.Summary
	if len(changes) > 0 {
		settings, imageNeedsSSH, err := comparison.causes()
		if err != nil {
			return err
		}
		for i, change := range summary.Changes {
			if change.ID == stepid.UpgradeCluster && imageNeedsSSH || slices.Contains(settings, change) {
				summary.Changes[i].Needs = plan.NeedsSSH
			}
		}
	}
	summary.Changes = slices.Concat(summary.Changes, u.hostChanges.NeedSSH, changes)
	return nil
}

// planNeedingSSH plans changes to the API that only a control plane can make.
func (u *updater) planNeedingSSH(add func()) {
	summary := u.plan.Summary
	earlier := len(summary.Changes)
	add()
	for i := earlier; u.options.withoutSSH && i < len(summary.Changes); i++ {
		summary.Changes[i].Needs = plan.NeedsSSH
	}
}

// backUpWithoutSSH is backUpBeforeUpgrade through the management API.
func backUpWithoutSSH(ctx context.Context, s *session.Session, api *management.Client) error {
	defer s.Out.StartTask(ui.ClusterTarget, stepid.BackUp.Named("back up cluster")).End()
	backup, err := api.Backup(ctx)
	if err != nil {
		return fmt.Errorf("the backup failed, so the upgrade was not started: %w", err)
	}
	s.Out.Print(fmt.Sprintf("Cluster %s is backed up on control plane %s. To roll back, run yurtadm restore %s", s.Cluster.Name, backup.Node, backup.Name))
	return nil
}
