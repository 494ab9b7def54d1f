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

// RestoreOptions say where a backup goes.
type RestoreOptions struct {
	// Backup is a file, or the name of a backup that control planes keep.
	Backup string
	Keys   backup.Keys
	// Cluster is the saved cluster that has a backup of that name. It may be empty if there is only one.
	Cluster string
	// Image is needed unless a control plane still has its image store.
	Image string
	// File gives logins and control planes, and ControlPlanes the latter. Without either they are the backup's.
	File          *clusterfile.Cluster
	ControlPlanes []string
	SSH           clusterfile.SSH
	// StrandNodes allows control planes that no node would find.
	StrandNodes bool
	// Ignore names preflight checks that only warn.
	Ignore  []string
	Confirm plan.Confirm
}

// Restore makes the control planes anew from a backup. Nodes are not touched: they find their way back.
func Restore(ctx context.Context, home session.Home, o RestoreOptions, out *ui.Progress) (err error) {
	local := o.File
	if local != nil {
		local.Default()
	} else if local, err = home.Load(o.Cluster); err != nil && o.Cluster != "" {
		return err
	}
	s := session.New(home, local, o.SSH, out)
	defer func() { err = s.Close(err) }()
	r := &restore{options: o, session: s}
	defer r.undoHolds(ctx)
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
	for _, prepare := range []func(context.Context) error{r.findImages, r.checkHosts, r.findRemovals, r.findGeneration} {
		if err := prepare(ctx); err != nil {
			return err
		}
	}
	if err := o.Confirm(r.summary()); err != nil {
		return err
	}
	r.holds = nil // From here on the cluster depends on the backup, until a restore succeeds.
	if err := steps.Do(ctx, s, r.steps()...); err != nil {
		return err
	}
	out.Say(fmt.Sprintf("Cluster %s is restored. Its nodes return by themselves.", r.backup.Cluster))
	return s.Save()
}

// restore bootstraps a cluster with the keys and the data of an earlier one.
type restore struct {
	options RestoreOptions
	session *session.Session
	backup  *backup.Backup
	// holders are the control planes that keep the backup, unless it is a file.
	holders []*session.Host
	// holds each let one holder rotate the backup again.
	holds []func(context.Context) error
	// saved is the backup's record.
	saved    *state.Record
	desired  *state.Desired
	planes   []*session.Host
	delivery *imagestore.Delivery
	removals objects.RevokedCopy
	notes    []string
	// generation is the highest that the record is known to have had.
	generation int64
}

// chooseHosts makes the desired record, and turns the session to the backup's cluster.
func (r *restore) chooseHosts() (err error) {
	from, s := r.backup, r.session
	if r.saved, err = state.DecodeRecord(from.Record); err != nil {
		return err
	}
	cluster := state.ClusterID{Name: from.Cluster}
	if cluster.CACertHash, err = state.HashCACert(from.PKI.CA.Public); err != nil {
		return err
	}
	if asked := s.Cluster; (r.options.File != nil || r.options.Cluster != "") && (asked.Name != cluster.Name || cmp.Or(asked.CACertHash, cluster.CACertHash) != cluster.CACertHash) {
		return failure.Refuse(fmt.Sprintf("the backup is of the cluster %s, not of %s", cluster, asked), "name the backup's cluster, or use another backup")
	}
	planes := state.ControlPlanes(cmp.Or(r.options.File, r.saved.Spec))
	if len(r.options.ControlPlanes) > 0 {
		planes = r.namedControlPlanes(r.saved.Spec)
	}
	record, err := plan.Restore(r.saved, planes)
	if err != nil {
		return err
	}
	inHome, _ := s.Home.Load(from.Cluster)
	for _, file := range []*clusterfile.Cluster{r.options.File, inHome} {
		if file != nil {
			r.generation = max(r.generation, file.Generation)
		}
	}
	s.Local, s.Cluster = cmp.Or(r.options.File, inHome, r.saved.Spec), cluster
	r.desired = &state.Desired{Record: record, PKI: from.PKI, CACert: from.PKI.CA.Public}
	return nil
}

func (r *restore) lockHosts(ctx context.Context) (context.Context, error) {
	r.planes = r.session.LogIn(ctx, state.ControlPlanes(r.desired.Record.Spec))
	for _, h := range r.planes {
		h.Host.Host = *state.FindHost(r.desired.Record.Spec, h.Address) // The search for the backup may have logged in with less.
	}
	if problems := session.LoginProblems(r.planes); len(problems) > 0 {
		return nil, &failure.List{Headline: "Every control plane of a restore must be reached; name those that can with --control-plane. Nothing was changed.", Problems: problems}
	}
	if err := plan.CheckRestoreHosts(r.session.Cluster, session.States(r.planes)); err != nil {
		return nil, err
	}
	return r.session.Lock(ctx, r.planes)
}

func (r *restore) checkHosts(ctx context.Context) error {
	a := admission{session: r.session, desired: r.desired, observed: &state.Observed{}, options: state.NodeOptions{Ignore: r.options.Ignore}, replaces: true}
	warnings, err := a.admit(ctx, r.planes, r.planes)
	if err != nil {
		return err
	}
	warn(r.session, warnings)
	for _, h := range r.planes {
		if !slices.ContainsFunc(h.Want.Release.Files, func(file image.File) bool { return file.Path == controlplane.Etcdutl }) {
			return fmt.Errorf("the image %s has no %s, which loads the snapshot. Nothing was changed", r.saved.Image, controlplane.Etcdutl)
		}
	}
	if r.options.StrandNodes {
		return nil
	}
	return plan.CheckNodesReturn(r.saved, r.desired.Record)
}

// findGeneration lets the record go on from its last generation, so that none is used twice and apply
// can still tell which files are stale. A damaged copy must not stop a restore.
func (r *restore) findGeneration(ctx context.Context) error {
	if record, _ := session.NewestRecord(ctx, r.survivors(), nodeconfig.RecordCopyFile); record != nil {
		r.generation = max(r.generation, record.Generation)
	}
	return nil
}

// survivors are the hosts that still have what the cluster saved on them.
func (r *restore) survivors() []*session.Host {
	return r.session.Installed(slices.Concat(r.planes, r.holders))
}

func (r *restore) summary() *plan.Summary {
	summary := plan.NewSummary(r.backup.Cluster)
	summary.AddDestructive("", stepid.RestoreBackup.Named("restore backup of "+r.backup.Time.Format(time.RFC3339)+", and lose every later change"), stepid.DeleteTokens.Named("delete all join tokens"))
	summary.Notes = append(summary.Notes, r.notes...)
	for _, h := range r.planes {
		summary.Add(h.Address, stepid.RestoreControlPlane.Named("restore control plane "+h.Name()+" from the backup"))
	}
	for _, was := range plan.DroppedControlPlanes(r.saved, session.States(r.planes)) {
		if r.desired.Record.Member(was.Address) == nil {
			summary.Notes = append(summary.Notes, "the control plane "+was.Address+" is left out. Reset or reinstall it before it is on the network again.")
		}
	}
	return summary
}

func (r *restore) steps() []*steps.Step {
	hosts, planes := provision.Builder{Session: r.session, Desired: r.desired}, r.planes
	control := controlplane.Builder(hosts)
	serving := control.AwaitAPIServer(planes)
	adopted := steps.Always(stepid.ReconcileRestoredObjects.Named("reconcile restored objects with current hosts"), steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return r.adopt(ctx) })
	// A Ready node says nothing of its static pods, and a kubelet has restarted since the first wait.
	restored := control.AwaitAPIServer(planes)
	released := steps.Always(stepid.ResumeBackupRotation.Named("resume backup rotation"), slices.Concat(planes, lists.Filter(r.holders, func(h *session.Host) bool { return !slices.Contains(planes, h) })),
		func(ctx context.Context, h *session.Host) error { return catalog.On(h.Conn).Release(ctx) })
	return slices.Concat(
		[]*steps.Step{provision.Remember(planes), control.ShareKeys(planes), r.saveRemovals(), r.delivery.FillStore(planes)},
		control.RestoreSteps(planes, r.backup),
		[]*steps.Step{
			hosts.SwitchPrograms(planes), serving, steps.After(serving, adopted), objects.Builder(hosts).Publish(),
			steps.After(adopted, objects.RemoveRestoreFile(r.session, planes)), hosts.RegisterNodes(planes), hosts.AwaitNodes(planes),
			control.StartMaintenance(planes), restored, steps.After(restored, released),
		})
}

// adopt makes the restored objects agree with the hosts that they now live on.
func (r *restore) adopt(ctx context.Context) error {
	s := r.session
	if err := tokens.DeleteAll(ctx, s); err != nil {
		return err
	}
	gone, err := r.restoreRemovals(ctx)
	if err != nil {
		return err
	}
	for _, was := range plan.DroppedControlPlanes(r.saved, session.States(r.planes)) {
		if err := remove.RevokeNode(ctx, s, was.Node); err != nil {
			return err
		}
	}
	if err := s.AllowCertificates(ctx, r.planes); err != nil {
		return err
	}
	for _, h := range lists.Filter(r.planes, func(h *session.Host) bool { return !h.Has.Managed }) {
		if err := reregister(ctx, s, h); err != nil {
			return fmt.Errorf("%s: %w", h.Address, err)
		}
	}
	if err := s.ReadRecord(ctx); err != nil {
		return err
	}
	// The snapshot is a moment younger than the backup's record. It is stored even if it is unchanged, as
	// the control planes' copies may be of a later time.
	record, err := plan.Restore(cmp.Or(s.Stored, r.saved), state.ControlPlanes(r.desired.Record.Spec))
	if err != nil {
		return err
	}
	plan.AddMembers(record, session.States(r.planes))
	for _, name := range gone {
		record.ForgetNode(name)
	}
	record.Generation = max(record.Generation, r.generation)
	return s.StoreRecord(ctx, record)
}

// reregister restarts a kubelet, which registers only once and may have found the Node of its namesake.
func reregister(ctx context.Context, s *session.Session, h *session.Host) error {
	if err := h.Conn.Run(ctx, host.Cmd("systemctl", "restart", "kubelet")); err != nil {
		return err
	}
	return await.Until(ctx, "the kubelet to register node "+h.Name(), 2*time.Minute, func(ctx context.Context) error {
		return s.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &corev1.Node{})
	})
}
