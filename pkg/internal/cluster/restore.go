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
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// RestoreOptions say where a backup goes.
type RestoreOptions struct {
	Path string
	Keys backup.Keys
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
	saved, err := backup.Open(ctx, o.Path, o.Keys)
	if err != nil {
		return err
	}
	defer saved.Close()
	r, err := newRestore(home, saved, o, out)
	if err != nil {
		return err
	}
	s := r.session
	defer func() { err = s.Close(err) }()
	if ctx, err = r.lockHosts(ctx); err != nil {
		return err
	}
	if err := r.findImage(ctx); err != nil {
		return err
	}
	if err := r.checkHosts(ctx); err != nil {
		return err
	}
	if err := o.Confirm(r.summary()); err != nil {
		return err
	}
	if err := steps.Do(ctx, s, r.steps()...); err != nil {
		return err
	}
	out.Say(fmt.Sprintf("Cluster %s is restored. Its nodes return by themselves.", saved.Cluster))
	return s.Save()
}

// restore bootstraps a cluster with the keys and the data of an earlier one.
type restore struct {
	options RestoreOptions
	session *session.Session
	backup  *backup.Backup
	// saved is the backup's record.
	saved    *state.Record
	desired  *state.Desired
	planes   []*session.Host
	delivery *imagestore.Delivery
}

func newRestore(home session.Home, from *backup.Backup, o RestoreOptions, out *ui.Progress) (*restore, error) {
	saved, err := state.DecodeRecord(from.Record)
	if err != nil {
		return nil, err
	}
	cluster := state.ClusterID{Name: from.Cluster}
	if cluster.CACertHash, err = state.HashCACert(from.PKI.CA.Public); err != nil {
		return nil, err
	}
	local, _ := home.Load(from.Cluster)
	planes := state.ControlPlanes(saved.Spec)
	if o.File != nil {
		o.File.Default()
		if file := (state.ClusterID{Name: o.File.Name, CACertHash: o.File.CACertHash}); file.Name != cluster.Name || cmp.Or(file.CACertHash, cluster.CACertHash) != cluster.CACertHash {
			return nil, fmt.Errorf("the backup is of the cluster %s, and the Clusterfile describes %s", cluster, file)
		}
		local, planes = o.File, state.ControlPlanes(o.File)
	}
	if len(o.ControlPlanes) > 0 {
		planes = lists.Map(o.ControlPlanes, func(address string) clusterfile.Host {
			if listed := state.FindHost(saved.Spec, address); listed != nil && listed.ControlPlane {
				return *listed
			}
			return clusterfile.Host{Address: address, ControlPlane: true, Origin: "--control-plane"}
		})
	}
	record, err := plan.Restore(saved, planes)
	if err != nil {
		return nil, err
	}
	s := session.New(home, cmp.Or(local, saved.Spec), o.SSH, out)
	s.Cluster = cluster
	return &restore{options: o, session: s, backup: from, saved: saved, desired: &state.Desired{Record: record, PKI: from.PKI, CACert: from.PKI.CA.Public}}, nil
}

func (r *restore) lockHosts(ctx context.Context) (context.Context, error) {
	r.planes = r.session.LogIn(ctx, state.ControlPlanes(r.desired.Record.Spec))
	if problems := session.LoginProblems(r.planes); len(problems) > 0 {
		return nil, &failure.List{Headline: "Every control plane of a restore must be reached; name those that can with --control-plane. Nothing was changed.", Problems: problems}
	}
	if err := plan.CheckRestoreHosts(r.session.Cluster, session.States(r.planes)); err != nil {
		return nil, err
	}
	return r.session.Lock(ctx, r.planes)
}

func (r *restore) findImage(ctx context.Context) (err error) {
	ref, name := r.saved.Image, r.options.Image
	var blobs image.Blobs = session.StoreBlobs(r.session.Installed(r.planes))
	if file := r.options.File; name == "" && file != nil && session.IsFile(file.Image) {
		if _, err := image.Load(ctx, blobs, ref.Root); err != nil {
			name = file.Image
		}
	}
	if name != "" {
		given, err := r.session.OpenImage(ctx, name, source.Options{})
		if err != nil {
			return err
		}
		if other := state.RefOf(given.Image); !other.Same(&ref) {
			return failure.Refuse(fmt.Sprintf("the backup is of a cluster on the image %s, not %s", ref, other), "restore it with that one, and upgrade afterwards")
		}
		blobs = session.FirstOf(given.Blobs, blobs)
	}
	r.desired.Blobs = session.FirstOf(r.backup, blobs)
	if r.desired.Image, err = image.Load(ctx, r.desired.Blobs, ref.Root); err != nil {
		return failure.Refuse("these hosts lack the cluster's image "+ref.String(), "give it with --image")
	}
	r.delivery, err = imagestore.PlanDelivery(ctx, r.planes, imagestore.FromIndex(r.backup.Index, r.desired.Blobs))
	return err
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

func (r *restore) summary() *plan.Summary {
	summary := plan.NewSummary(r.backup.Cluster)
	summary.Add("", "go back to "+r.backup.Time.Format(time.RFC3339)+", and lose every later change")
	for _, h := range r.planes {
		summary.Add(h.Address, h.Arrival()+", from the backup")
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
	adopted := steps.Always("tell the cluster of its control planes", steps.WholeCluster(), func(ctx context.Context, _ *session.Host) error { return r.adopt(ctx) })
	return slices.Concat(
		[]*steps.Step{provision.Remember(planes), control.ShareKeys(planes), r.delivery.FillStore(planes)},
		control.RestoreSteps(planes, r.backup),
		[]*steps.Step{
			hosts.SwitchPrograms(planes), serving, steps.After(serving, adopted), objects.Builder(hosts).Publish(),
			steps.After(adopted, hosts.RegisterNodes(planes)), hosts.AwaitNodes(planes),
			control.AwaitAPIServer(planes), // A kubelet has restarted since, and a Ready node says nothing of its static pods.
		})
}

// adopt makes the restored objects agree with the hosts that they now live on.
func (r *restore) adopt(ctx context.Context) error {
	s := r.session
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
	return s.StoreRecord(ctx, record)
}

// reregister restarts a kubelet, which registers only once and may have found the Node of its namesake.
// The kubelet must make the new Node itself: one that starts and finds a Node with no capacity rejects
// its static pods for good.
func reregister(ctx context.Context, s *session.Session, h *session.Host) error {
	if err := h.Conn.Run(ctx, host.Cmd("systemctl", "restart", "kubelet")); err != nil {
		return err
	}
	return await.Until(ctx, "the kubelet to register node "+h.Name(), 2*time.Minute, func(ctx context.Context) error {
		return s.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &corev1.Node{})
	})
}
