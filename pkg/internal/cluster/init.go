// Package cluster has the commands that change which hosts a cluster has, or all of it at once. Each
// observes through a session, decides with the planner, and acts through steps.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/controlplane"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/objects"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Init makes the cluster that asked describes, or finishes an earlier try. On a cluster that is
// there it adds the nodes and pools that are new, and refuses any other difference. The
// preflight checks that ignore names only warn.
func Init(ctx context.Context, home session.Home, asked *clusterfile.Cluster, ignore []string, out *ui.Progress) (err error) {
	s, err := session.ForFile(home, asked, out)
	if err != nil {
		return err
	}
	defer func() { err = s.Close(err) }()
	images, err := openImages(ctx, s)
	if err != nil {
		return err
	}
	planes, err := connect(ctx, s)
	if err != nil {
		return err
	}
	if ctx, err = s.Lock(ctx, planes); err != nil {
		return err
	}
	begun, err := s.FindRecord(ctx, planes)
	if err != nil {
		return err
	}
	i, err := planInstall(ctx, s, images, asked, begun, ignore)
	if err != nil {
		return err
	}
	return i.run(ctx)
}

// connect logs in to the control planes of the operator's file, and finds out which cluster they hold.
func connect(ctx context.Context, s *session.Session) ([]*session.Host, error) {
	planes, err := s.LogInControlPlanes(ctx, s.Local)
	if err != nil {
		return nil, err
	}
	return planes, s.Home.CheckFree(s.Local, s.Cluster)
}

// install takes hosts from bare to a cluster.
type install struct {
	session       *session.Session
	desired       *state.Desired
	planes, nodes []*session.Host
	delivery      *imagestore.Delivery
	applications  *objects.Applications
}

// planInstall checks everything that init needs. begun is the record of an interrupted init, or nil.
func planInstall(ctx context.Context, s *session.Session, images *fileImages, asked *clusterfile.Cluster, begun *state.Record, ignore []string) (*install, error) {
	hosts := s.LogIn(ctx, s.Local.Hosts)
	planes := session.ControlPlanes(hosts)
	record, err := initRecord(s, planes, images.base.Image, asked, begun)
	if err != nil {
		return nil, err
	}
	desired := &state.Desired{Record: record, Image: images.base.Image, Blobs: images.base.Blobs, Pinned: addPools(s, record, images)}
	used := []*source.Cluster{images.base}
	for _, pool := range slices.Sorted(maps.Keys(desired.Pinned)) {
		used = append(used, desired.Pinned[pool])
	}
	if err := cmp.Or(record.Trust(images.key, false, used...), initKeys(ctx, s, desired, planes)); err != nil {
		return nil, err
	}
	if hosts, err = admitNew(ctx, s, desired, hosts, planes, state.NodeOptions{Ignore: ignore}); err != nil {
		return nil, err
	}
	i := &install{session: s, desired: desired, planes: session.ControlPlanes(hosts), nodes: lists.Filter(hosts, func(h *session.Host) bool { return !h.ControlPlane })}
	var warnings []string
	if i.applications, warnings, err = (objects.Builder{Session: s, Desired: desired}).Applications(ctx, i.planes[0], false); err != nil {
		return nil, err
	}
	warn(s, warnings)
	i.delivery, err = imagestore.PlanDelivery(ctx, i.planes, imagestore.ClusterImages(used...))
	return i, err
}

// initRecord returns the record that init starts from: the cluster's, an interrupted init's, or a new one.
func initRecord(s *session.Session, planes []*session.Host, img *image.Image, asked *clusterfile.Cluster, begun *state.Record) (*state.Record, error) {
	record, bootstrapping := cmp.Or(s.Stored, begun), s.Stored == nil
	if record == nil {
		if asked.CACertHash != "" && len(session.LoginProblems(planes)) == 0 {
			return nil, failure.Refuse(fmt.Sprintf("the Clusterfile describes the cluster %s, and these hosts do not hold it", s.Cluster),
				"to bring it back, use yurtadm restore; to build a new cluster, remove metadata.caCertHash from the file")
		}
		// A file that was exported from another cluster must not be ahead of the one that it makes.
		record = &state.Record{Spec: state.CloneSpec(s.Local), Image: state.RefOf(img), Generation: asked.Generation}
		record.Spec.Hosts, record.Spec.Pools = state.ControlPlanes(s.Local), nil
		return record, nil
	}
	if err := plan.CheckSame(record, asked, s.Local, img, bootstrapping); err != nil {
		return nil, err
	}
	record = record.Clone()
	if plan.TakeCorrections(record, asked, bootstrapping); bootstrapping {
		return record, nil
	}
	return record, session.CheckMajority(planes)
}

// initKeys makes the cluster's keys, unless it has some.
func initKeys(ctx context.Context, s *session.Session, desired *state.Desired, planes []*session.Host) (err error) {
	if s.Stored != nil || slices.ContainsFunc(s.Installed(planes), func(h *session.Host) bool { return h.Has.CACertHash != "" }) {
		return readKeys(ctx, s, desired, planes)
	}
	if desired.PKI, err = pki.New(); err != nil {
		return err
	}
	desired.CACert = desired.PKI.CA.Public
	s.Cluster.CACertHash, err = state.HashCACert(desired.CACert)
	return err
}

// addPools records the pools of the operator's file that are new, and returns the images that pools
// are pinned to. A pool that is there keeps its image, so that an old file never undoes an upgrade.
func addPools(s *session.Session, record *state.Record, images *fileImages) map[string]*source.Cluster {
	pinned := map[string]*source.Cluster{}
	for _, pool := range s.Local.Pools {
		img, isNew := images.pools[pool.Name], record.Pool(pool.Name) == nil
		if isNew {
			record.Spec.Pools = append(record.Spec.Pools, pool)
		}
		if img == nil {
			continue
		}
		if ref := state.RefOf(img.Image); isNew {
			record.SetPins(state.Pins{Name: pool.Name, Image: &ref})
		} else if !ref.Same(record.Pins(pool.Name).Image) {
			s.Out.Warn(fmt.Sprintf("pool %s keeps its versions; yurtadm upgrade --pool %[1]s moves it to %s", pool.Name, img.Image.Name))
			continue
		}
		pinned[pool.Name] = img
	}
	return pinned
}

func (i *install) run(ctx context.Context) error {
	s, record := i.session, i.desired.Record
	changed, err := steps.Run(ctx, s, i.steps()...)
	if err := errors.Join(err, s.Save()); err != nil {
		return err
	}
	name, size := record.Spec.Name, ui.Count(len(record.Members), "host")
	if skipped := len(s.Local.Hosts) - len(i.planes) - len(i.nodes); skipped > 0 {
		size += fmt.Sprintf(" (%d offline)", skipped)
	}
	if changed {
		s.Out.Say(fmt.Sprintf("Cluster %s is ready: %s, Kubernetes %s.", name, size, i.desired.Image.Kubernetes))
	} else {
		s.Out.Say(fmt.Sprintf("Cluster %s is already there, with %s. Nothing was changed.", name, size))
	}
	s.Out.Say(fmt.Sprintf("Its pod range %s holds %s.", record.Spec.PodSubnet, ui.Count(state.NodeCapacity(record.Spec), "node")))
	return nil
}

// steps is the whole way from bare hosts to a cluster. Each host, and the cluster as a whole, takes
// its own steps in this order, and waits for another only through steps.After.
func (i *install) steps() []*steps.Step {
	s, planes, nodes := i.session, i.planes, i.nodes
	hosts := provision.Builder{Session: s, Desired: i.desired}
	control, api := controlplane.Builder(hosts), objects.Builder(hosts)

	begun, staticPods := saveBootstrapRecord(planes, i.desired.Record), control.WriteStaticPods(planes)
	if s.Stored != nil {
		begun.On, staticPods = nil, control.WriteMissingStaticPods(planes)
	}
	keys, prepared := control.ShareKeys(planes), control.PrepareSteps(planes)
	serving, recorded, pinned := control.AwaitAPIServer(planes), steps.StoreRecord(s, i.desired.Record), pools.PinPools(s, i.desired)
	planesReady, nodesReady := hosts.AwaitNodes(planes), hosts.AwaitNodes(nodes)
	// A node must not get a CA that a killed run takes with it. And nodes that waited for the image store
	// within a step would leave the control planes no turn to start it.
	onNodes := hosts.NodeSteps(nodes, steps.After(keys, hosts.IssueKubeletCertificate(nodes)), steps.After(pinned, hosts.RegisterNodes(nodes)), prepared[len(prepared)-1])
	return slices.Concat([]*steps.Step{
		// Control planes, side by side.
		provision.Remember(planes),
		begun,
		steps.After(begun, keys),
		i.delivery.FillStore(planes),
	}, prepared, control.StartSteps(planes, staticPods), []*steps.Step{
		hosts.SwitchPrograms(planes),
		serving,

		// The cluster.
		steps.After(serving, control.StoreKubeadmConfig(planes)),
		recorded,
		api.Publish(),
		api.InstallAddons(),
		i.applications.InstallNetwork(),
		api.CreatePools(),
		pinned,
		steps.After(recorded, hosts.RegisterNodes(planes)),
		steps.RemoveFile(stepid.RemoveBootstrapRecord.Named("remove bootstrap record"), planes, state.BootstrapRecordFile),
		control.StartMaintenance(planes),
	}, onNodes, []*steps.Step{
		steps.After(pinned, planesReady),
		nodesReady,
		steps.After(planesReady, steps.After(nodesReady, i.applications.InstallOthers())),
	})
}

func saveBootstrapRecord(planes []*session.Host, record *state.Record) *steps.Step {
	var set steps.FileSet
	data, encodeErr := record.Encode()
	text, err := json.Marshal(data)
	set.Add(state.BootstrapRecordFile, 0o600, text, errors.Join(encodeErr, err))
	return steps.WriteFiles(stepid.SaveBootstrapRecord.Named("save bootstrap record"), planes, func(*session.Host) *steps.FileSet { return &set })
}
