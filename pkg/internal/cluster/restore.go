package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Restore says where a backup goes.
type Restore struct {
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
	Confirm Confirm
}

const etcdutl = programDir + "etcdutl"

// restorer founds a cluster, with the keys and the data of an earlier one.
type restorer struct {
	Restore
	*run
	backup *backup.Backup
	old    *record
}

// Run makes the control planes anew from the backup. Nodes are not touched: they find their way back.
func (o Restore) Run(ctx context.Context, home Home, out *ui.Progress) error {
	saved, err := backup.Open(ctx, o.Path, o.Keys)
	if err != nil {
		return err
	}
	defer saved.Close()
	x := &restorer{Restore: o, run: &run{Cluster: &Cluster{home: home, out: out, flags: o.SSH}, applying: true, pki: saved.PKI, caCert: saved.PKI.CA.Public}, backup: saved}
	defer x.Close()
	for _, part := range []func(context.Context) error{x.pickHosts, x.findImage, x.checkHosts} {
		if err := part(ctx); err != nil {
			return err
		}
	}
	plan := newPlan(saved.Cluster)
	plan.say("", "go back to "+saved.Time.Format(time.RFC3339)+", and lose every later change")
	for _, m := range x.hosts {
		plan.say(m.Address, m.arrival()+", from the backup")
	}
	for _, h := range x.dropped() {
		plan.Notes = append(plan.Notes, "the control plane "+h.Address+" is left out. Reset or reinstall it before it is on the network again.")
	}
	if err := o.Confirm(plan); err != nil {
		return err
	}
	if err := x.must(ctx, x.steps()...); err != nil {
		return err
	}
	out.Say(fmt.Sprintf("Cluster %s is restored. Its nodes return by themselves.", saved.Cluster))
	return x.save()
}

func (x *restorer) pickHosts(ctx context.Context) (err error) {
	if x.old, err = decodeRecord(x.backup.Record); err != nil {
		return err
	}
	if x.record, err = decodeRecord(x.backup.Record); err != nil {
		return err
	}
	planes := controlPlanes(x.old.spec)
	if x.local, _ = x.home.load(x.backup.Cluster); x.File != nil {
		x.File.Default()
		if x.local, planes = x.File, controlPlanes(x.File); x.File.Name != x.backup.Cluster {
			return fmt.Errorf("the backup is of the cluster %s, and the Clusterfile describes %s", x.backup.Cluster, x.File.Name)
		}
	} else if x.local == nil {
		x.local = x.old.spec
	}
	if len(x.ControlPlanes) > 0 {
		planes = nil
		for _, address := range x.ControlPlanes {
			h := clusterfile.Host{Address: address, ControlPlane: true, Origin: "--control-plane"}
			if listed := findHost(x.old.spec, address); listed != nil && listed.ControlPlane {
				h = *listed
			}
			planes = append(planes, h)
		}
	}
	x.record.Upgrading = nil
	x.record.forgetHosts(func(h clusterfile.Host) bool { return h.ControlPlane })
	x.record.spec.Hosts = append(planes, x.record.spec.Hosts...)
	if err := x.record.spec.Validate(); err != nil {
		return err
	}
	x.hosts = x.logIn(ctx, planes)
	if x.planes = x.hosts; len(reached(x.hosts)) < len(x.hosts) {
		return &hostProblems{"Every control plane of a restore must be reached; name those that can with --control-plane. Nothing was changed.", loginProblems(x.hosts)}
	}
	return x.lock(ctx, x.hosts)
}

func (x *restorer) findImage(ctx context.Context) (err error) {
	x.blobs = storeBlobs(filter(x.hosts, func(m *machine) bool { return m.claimed }))
	if x.Image == "" && x.File != nil && isFile(x.File.Image) {
		if _, err := image.Load(ctx, x.blobs, x.old.Image.Root); err != nil {
			x.Image = x.File.Image
		}
	}
	if x.Image != "" {
		given, err := x.openImage(ctx, x.Image, source.Options{})
		if err != nil {
			return err
		}
		if ref := refOf(given.Image); !ref.same(&x.old.Image) {
			return fmt.Errorf("the backup is of a cluster on the image %s, not %s. Nothing was changed.\nrestore it with that one, and upgrade afterwards", x.old.Image, ref)
		}
		x.blobs = firstOf(given.Blobs, x.blobs)
	}
	x.blobs = firstOf(x.backup, x.blobs)
	if x.image, err = image.Load(ctx, x.blobs, x.old.Image.Root); err != nil {
		return fmt.Errorf("these hosts lack the cluster's image %s. Nothing was changed.\ngive it with --image", x.old.Image)
	}
	x.delivery, err = planDelivery(ctx, x.hosts, func(ctx context.Context, d *delivery) error {
		index, err := store.ParseIndex(x.backup.Index)
		for _, cluster := range index.Clusters {
			d.index.AddCluster(cluster)
		}
		for _, added := range index.Added {
			d.index.AddContainer(added)
		}
		for _, root := range d.index.Roots() {
			err = errors.Join(err, d.bring(ctx, x.blobs, root))
		}
		return err
	})
	return err
}

func (x *restorer) checkHosts(ctx context.Context) error {
	if err := x.equip(ctx); err != nil {
		return err
	}
	check := preflight{record: x.record, caSum: host.Sum(x.caCert), nodes: sets.New[string](), replaces: true, ignore: x.Ignore}
	if err := check.all(x.hosts); err != nil {
		return err
	}
	for _, warning := range check.ignored {
		x.out.Warn(warning)
	}
	for _, m := range x.hosts {
		if !slices.ContainsFunc(m.release.Files, func(file image.File) bool { return file.Path == etcdutl }) {
			return fmt.Errorf("the image %s has no %s, which loads the snapshot. Nothing was changed", x.old.Image, etcdutl)
		}
		x.record.Members = append(x.record.Members, member{Address: m.Address, Node: m.name(), IP: m.ip})
	}
	x.shared = x.record.share(x.image)
	if !x.StrandNodes && !slices.ContainsFunc(x.old.waysIn(), x.shared.leadsIn) {
		return fmt.Errorf("the nodes know the control planes as %s, and would find none of these. Nothing was changed.\n"+
			"give one of the new hosts an old address, or add --strand-nodes and join the nodes again", joinEndpoints(x.old.waysIn()))
	}
	return nil
}

// dropped returns the backup's control planes that are not among the new ones.
func (x *restorer) dropped() []clusterfile.Host {
	return filter(controlPlanes(x.old.spec), func(h clusterfile.Host) bool { return findHost(x.record.spec, h.Address) == nil })
}

// steps always begins again with the snapshot, so a restore that was cut off is simply repeated.
func (x *restorer) steps() []*step {
	planes := x.hosts
	always := func(name string, on []*machine, do func(context.Context, *machine) error) *step {
		return &step{Name: name, On: on, Done: neverDone, Do: do}
	}
	members := x.record.firstMembers()
	attempt := etcd.NewRestore(members, time.Since(x.backup.Time))
	stopped := always("stop the control plane", planes, x.clearControlPlane)
	loaded := always("load etcd's snapshot", planes, func(ctx context.Context, m *machine) error {
		self, _ := etcd.At(members, etcd.PeerURL(m.ip))
		m.etcdStart = etcdStart{peers: etcd.InitialCluster(members)}
		return x.loadSnapshot(ctx, m, attempt, self)
	})
	serving := x.awaitAPIServer(planes)
	adopted := always("tell the cluster of its control planes", wholeCluster(), func(ctx context.Context, _ *machine) error { return x.adopt(ctx) })
	return slices.Concat(
		[]*step{remember(planes), x.shareKeys(planes), x.delivery.fillStore(planes)},
		x.planeSteps(planes, stopped, after(stopped, loaded), x.writeStaticPods(planes)),
		[]*step{x.switchPrograms(planes), serving, after(serving, adopted), x.publish(), after(adopted, x.registerNodes(planes)), x.awaitNodes(planes)})
}

func (x *restorer) loadSnapshot(ctx context.Context, m *machine, attempt etcd.Restore, self etcd.Member) error {
	const script = `data=$1; shift
rm -rf "$data/restored"; "$@"
find "$data/restored" -exec sync {} +
mv "$data/restored/member" "$data/member"; rm -rf "$data/restored" "$data/snapshot.db"; chmod 700 "$data"; sync "$data"`
	data := etcdFolder(x.record.spec)
	if err := m.conn.Write(ctx, x.backup.Snapshot(data+"/snapshot.db")); err != nil {
		return err
	}
	args := []string{data, m.release.Folder() + etcdutl}
	return m.conn.Run(ctx, host.Script(script, append(args, attempt.Args(self, data+"/snapshot.db", data+"/restored")...)...))
}

// adopt makes the restored objects agree with the hosts that they now live on.
func (x *restorer) adopt(ctx context.Context) error {
	for _, h := range controlPlanes(x.old.spec) {
		was := x.old.member(h.Address)
		if !slices.ContainsFunc(x.hosts, func(m *machine) bool { return m.name() == was.Node && m.claimed }) {
			if err := x.expel(ctx, was.Node); err != nil {
				return err
			}
		}
	}
	if err := x.vouchFor(ctx, x.hosts); err != nil {
		return err
	}
	// A kubelet registers only once, and may have found the Node of its namesake.
	for _, m := range filter(x.hosts, func(m *machine) bool { return !m.claimed }) {
		if err := m.conn.Run(ctx, host.Cmd("systemctl", "restart", "kubelet")); err != nil {
			return fmt.Errorf("%s: %w", m.Address, err)
		}
	}
	wanted := x.record
	return x.editRecord(ctx, func(stored *record) {
		stored.forgetHosts(func(h clusterfile.Host) bool { return h.ControlPlane })
		for _, m := range x.hosts {
			stored.spec.Hosts, stored.Members = append(stored.spec.Hosts, m.Host), append(stored.Members, *wanted.member(m.Address))
		}
		stored.Upgrading = nil
	})
}
