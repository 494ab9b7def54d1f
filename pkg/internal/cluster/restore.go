package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/remove"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// RestoreOptions are the options of Restore.
type RestoreOptions struct {
	// Backup is a file path, or the name of a backup that is stored on control planes.
	Backup string
	// Keys decrypt the backup.
	Keys backup.DecryptionKeys
	// Cluster is the saved cluster that has a backup of that name. It may be empty if there is only one.
	Cluster string
	// Image is needed unless a control plane still has its image store.
	Image string
	// Clusterfile provides logins and control planes. ControlPlanes overrides the control planes. If neither is set,
	// those in the backup are used.
	Clusterfile   *clusterfile.Cluster
	ControlPlanes []string
	SSH           clusterfile.SSH
	// StrandNodes (--strand-nodes) allows control plane addresses that no existing node connects to. The nodes must then
	// join again.
	StrandNodes bool
	// IgnoredChecks lists the preflight checks whose errors are shown as warnings.
	IgnoredChecks []string
	Confirm       plan.ConfirmFunc
}

// Restore recreates the control planes from a backup. Other nodes are not changed, and reconnect automatically.
func Restore(ctx context.Context, home session.Home, o RestoreOptions, out *ui.Progress) (err error) {
	local := o.Clusterfile
	if local != nil {
		local.Default()
	} else if local, err = home.Load(o.Cluster); err != nil && o.Cluster != "" {
		return err
	}
	s := session.New(home, local, o.SSH, out)
	defer func() { err = s.Close(err) }()
	ctx, finish := history.Track(ctx, s)
	defer func() { finish(err) }()
	r := &restorer{options: o, session: s}
	defer r.resumeBackupRotation(ctx)
	if err := r.openBackup(ctx); err != nil {
		return err
	}
	defer r.backup.Close()
	if err := r.chooseHosts(); err != nil {
		return err
	}
	if ctx, err = r.lockHosts(ctx); err != nil {
		return err
	}
	for _, prepare := range []func(context.Context) error{r.findImages, r.checkHosts, r.findRevocations, r.findGeneration} {
		if err := prepare(ctx); err != nil {
			return err
		}
	}
	history.NoteClusterImage(ctx, r.backupRecord.Image)
	if err := o.Confirm(r.summary()); err != nil {
		return err
	}
	r.resumeRotationFuncs = nil // The cluster now depends on the backup, so keep it from being rotated until a restore succeeds.
	if err := steps.Do(ctx, s, r.steps()...); err != nil {
		return err
	}
	out.Print(fmt.Sprintf("Cluster %s is restored. Its nodes reconnect automatically.", r.backup.Cluster))
	return s.SaveToHome()
}

// restorer bootstraps a cluster with the keys and the data from a backup.
type restorer struct {
	options RestoreOptions
	session *session.Session
	backup  *backup.Backup
	// backupHosts are the control planes that store the backup. It is empty if the backup is a file.
	backupHosts []*session.Host
	// resumeRotationFuncs each allow one of backupHosts to delete the backup again when newer ones replace it.
	resumeRotationFuncs []func(context.Context) error
	// backupRecord is the backup's record.
	backupRecord     *state.Record
	desired          *state.Desired
	controlPlanes    []*session.Host
	imageStoreUpdate *imagestore.Update
	revocations      objects.RevokedNodesCopy
	notes            []string
	// generation is the highest known generation of the record.
	generation int64
}

// chooseHosts builds the desired record, and points the session at the backup's cluster.
func (r *restorer) chooseHosts() (err error) {
	from, s := r.backup, r.session
	if r.backupRecord, err = state.DecodeRecord(from.Record); err != nil {
		return err
	}
	cluster := state.ClusterID{Name: from.Cluster}
	if cluster.CACertHash, err = state.HashCACert(from.PKI.CA.Public); err != nil {
		return err
	}
	if requested := s.Cluster; (r.options.Clusterfile != nil || r.options.Cluster != "") && (requested.Name != cluster.Name || cmp.Or(requested.CACertHash, cluster.CACertHash) != cluster.CACertHash) {
		return failure.Refuse(fmt.Sprintf("the backup is from cluster %s, not from %s", cluster, requested), "select the backup's cluster, or use another backup")
	}
	controlPlanes := state.ControlPlanes(cmp.Or(r.options.Clusterfile, r.backupRecord.Spec))
	if len(r.options.ControlPlanes) > 0 {
		controlPlanes = r.namedControlPlanes(r.backupRecord.Spec)
	}
	record, err := plan.Restore(r.backupRecord, controlPlanes)
	if err != nil {
		return err
	}
	savedSpec, _ := s.Home.Load(from.Cluster)
	for _, file := range []*clusterfile.Cluster{r.options.Clusterfile, savedSpec} {
		if file != nil {
			r.generation = max(r.generation, file.Generation)
		}
	}
	s.LocalClusterfile, s.Cluster = cmp.Or(r.options.Clusterfile, savedSpec, r.backupRecord.Spec), cluster
	r.desired = &state.Desired{Record: record, PKI: from.PKI, CACert: from.PKI.CA.Public}
	return nil
}

func (r *restorer) lockHosts(ctx context.Context) (context.Context, error) {
	r.controlPlanes = r.session.LogIn(ctx, state.ControlPlanes(r.desired.Record.Spec))
	for _, h := range r.controlPlanes {
		h.Host.Host = *state.FindHost(r.desired.Record.Spec, h.Address) // The search for the backup may have logged in with incomplete host settings.
	}
	if problems := session.LoginProblems(r.controlPlanes); len(problems) > 0 {
		return nil, &failure.List{Headline: "All control planes must be reachable for a restore; select the reachable ones with --control-plane. Nothing was changed.", Problems: problems}
	}
	if err := plan.CheckRestoreHosts(r.session.Cluster, session.HostStates(r.controlPlanes)); err != nil {
		return nil, err
	}
	ctx, err := r.session.Lock(ctx, r.controlPlanes)
	if err != nil {
		return nil, err
	}
	return ctx, r.session.LockLeaseForRestore(ctx, r.desired.Record.Spec, r.controlPlanes)
}

func (r *restorer) checkHosts(ctx context.Context) error {
	preflight := hostPreflight{session: r.session, desired: r.desired, observed: &state.Observed{}, options: state.NodeOptions{IgnoredChecks: r.options.IgnoredChecks}, allowMissingEtcdData: true}
	warnings, err := preflight.run(ctx, r.controlPlanes, r.controlPlanes)
	if err != nil {
		return err
	}
	printWarnings(r.session, warnings)
	for _, h := range r.controlPlanes {
		if !slices.ContainsFunc(h.Desired.Release.Files, func(file image.File) bool { return file.Path == controlplane.Etcdutl }) {
			return fmt.Errorf("image %s is missing %s, which restores the etcd snapshot. Nothing was changed", r.backupRecord.Image, controlplane.Etcdutl)
		}
	}
	if r.options.StrandNodes {
		return nil
	}
	return plan.CheckNodesCanReconnect(r.backupRecord, r.desired.Record)
}

// findGeneration finds the record's last generation, so that no generation is reused and apply can still detect
// outdated Clusterfiles. A corrupt copy of the record must not stop a restore.
func (r *restorer) findGeneration(ctx context.Context) error {
	if record, _ := session.NewestRecord(ctx, r.controlPlanesWithClusterFiles(), nodeconfig.RecordCopyFile); record != nil {
		r.generation = max(r.generation, record.Generation)
	}
	return nil
}

// controlPlanesWithClusterFiles returns the hosts that still have the cluster's files.
func (r *restorer) controlPlanesWithClusterFiles() []*session.Host {
	return r.session.FilterInstalledControlPlanes(slices.Concat(r.controlPlanes, r.backupHosts))
}

func (r *restorer) summary() *plan.Summary {
	summary := plan.NewSummary(r.backup.Cluster)
	summary.AddDestructive("", stepid.RestoreBackup.Named("restore backup of "+r.backup.Time.Format(time.RFC3339)+", and lose every later change"), stepid.DeleteTokens.Named("delete all join tokens"))
	summary.Notes = append(summary.Notes, r.notes...)
	for _, h := range r.controlPlanes {
		summary.Add(h.Address, stepid.RestoreControlPlane.Named("restore control plane "+h.Name()+" from the backup"))
	}
	for _, dropped := range plan.DroppedControlPlanes(r.backupRecord, session.HostStates(r.controlPlanes)) {
		if r.desired.Record.HostEntry(dropped.Address) == nil {
			summary.Notes = append(summary.Notes, "control plane "+dropped.Address+" is not restored. Reset or reinstall it before you reconnect it to the network.")
		}
	}
	return summary
}

func (r *restorer) steps() []*steps.Step {
	provisioner, controlPlanes := provision.Builder{Session: r.session, Desired: r.desired}, r.controlPlanes
	cpBuilder := controlplane.Builder(provisioner)
	apiServerReady := cpBuilder.AwaitAPIServer(controlPlanes)
	reconcile := steps.Always(stepid.ReconcileRestoredObjects.Named("reconcile restored objects with current hosts"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return r.reconcileObjects(ctx) })
	// Wait again: a Ready node does not mean that its static pods are ready, and a kubelet has restarted since the first wait.
	finalWait := cpBuilder.AwaitAPIServer(controlPlanes)
	resumeRotation := steps.Always(stepid.ResumeBackupRotation.Named("resume backup rotation"), slices.Concat(controlPlanes, lists.Filter(r.backupHosts, func(h *session.Host) bool { return !slices.Contains(controlPlanes, h) })),
		func(ctx context.Context, h *session.Host) error { return catalog.New(h.Conn).UnprotectAll(ctx) })
	// The "pre-restore file" is the list of revoked nodes that saveRevocations writes to the control planes.
	// "Maintenance" is their service for backups, certificate renewal and etcd defragmentation.
	return slices.Concat(
		[]*steps.Step{provision.SaveHostStateForReset(controlPlanes), cpBuilder.CopySharedKeys(controlPlanes), r.saveRevocations(), r.imageStoreUpdate.Upload()},
		cpBuilder.RestoreSteps(controlPlanes, r.backup),
		[]*steps.Step{
			provisioner.SwitchPrograms(controlPlanes), apiServerReady, steps.After(apiServerReady, reconcile), objects.Builder(provisioner).PublishNodeConfig(),
			objects.Builder(provisioner).SetFeatureLabels(),
			steps.After(reconcile, objects.RemovePreRestoreFile(r.session, controlPlanes)), provisioner.RegisterNodes(controlPlanes), provisioner.AwaitNodes(controlPlanes),
			cpBuilder.StartMaintenance(controlPlanes), finalWait, steps.After(finalWait, resumeRotation),
		})
}

// reconcileObjects updates the restored objects to match the current hosts.
func (r *restorer) reconcileObjects(ctx context.Context) error {
	s := r.session
	if err := tokens.DeleteAll(ctx, s); err != nil {
		return err
	}
	revoked, err := r.reapplyRevocations(ctx)
	if err != nil {
		return err
	}
	for _, dropped := range plan.DroppedControlPlanes(r.backupRecord, session.HostStates(r.controlPlanes)) {
		if err := remove.RevokeNode(ctx, s, dropped.Node); err != nil {
			return err
		}
	}
	// A restored control plane may have the name of a revoked node.
	if err := s.AllowCertificates(ctx, r.controlPlanes); err != nil {
		return err
	}
	for _, h := range lists.Filter(r.controlPlanes, func(h *session.Host) bool { return !h.Observed.Managed }) {
		if err := reregisterNode(ctx, s, h); err != nil {
			return fmt.Errorf("%s: %w", h.Address, err)
		}
	}
	if err := s.ReadRecord(ctx); err != nil {
		return err
	}
	// The record in the etcd snapshot is slightly newer than the one in the backup. Store it even if it is unchanged,
	// because the control planes' copies may be newer.
	record, err := plan.Restore(cmp.Or(s.StoredRecord, r.backupRecord), state.ControlPlanes(r.desired.Record.Spec))
	if err != nil {
		return err
	}
	plan.AddHostEntries(record, session.HostStates(r.controlPlanes))
	for _, name := range revoked {
		record.RemoveNode(name)
	}
	record.Generation = max(record.Generation, r.generation)
	return s.StoreRecord(ctx, record)
}

// reregisterNode restarts a kubelet. A kubelet registers only once, and may have found an old Node with the same name.
func reregisterNode(ctx context.Context, s *session.Session, h *session.Host) error {
	if err := h.Conn.Run(ctx, host.Cmd("systemctl", "restart", "kubelet")); err != nil {
		return err
	}
	defer steps.WarnOfCrashLoopsOn(ctx, s.Out, h)()
	return await.Until(ctx, "the kubelet to register node "+h.Name(), 2*time.Minute, func(ctx context.Context) error {
		return s.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &corev1.Node{})
	})
}
