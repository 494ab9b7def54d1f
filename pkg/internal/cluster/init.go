// Package cluster implements the commands that add or remove hosts, or that act on the whole cluster. Each command
// observes through a session, decides with the planner, and acts through steps.
package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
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

// Init creates the requested cluster, or resumes an interrupted init. On an existing cluster it adds new nodes and
// pools, and rejects any other difference. Errors of the preflight checks in ignore are shown as warnings.
func Init(ctx context.Context, home session.Home, requested *clusterfile.Cluster, ignore []string, out *ui.Progress) (err error) {
	s, err := session.NewForClusterfile(home, requested, out)
	if err != nil {
		return err
	}
	defer func() { err = s.Close(err) }()
	ctx, finish := history.Track(ctx, s)
	defer func() { finish(err) }()
	images, err := openImages(ctx, s)
	if err != nil {
		return err
	}
	controlPlanes, err := connect(ctx, s)
	if err != nil {
		return err
	}
	if ctx, err = s.Lock(ctx, controlPlanes); err != nil {
		return err
	}
	bootstrapRecord, err := s.FindRecord(ctx, controlPlanes)
	if err == nil {
		ctx, err = s.Lock(ctx, controlPlanes) // An existing cluster also has a Lease.
	}
	if err != nil {
		return err
	}
	i, err := planInstall(ctx, s, images, requested, bootstrapRecord, ignore)
	if err != nil {
		return err
	}
	return i.run(ctx)
}

// connect logs in to the Clusterfile's control planes, and identifies their cluster.
func connect(ctx context.Context, s *session.Session) ([]*session.Host, error) {
	controlPlanes, err := s.LogInControlPlanes(ctx, s.LocalClusterfile)
	if err != nil {
		return nil, err
	}
	return controlPlanes, s.Home.CheckNameAvailable(s.LocalClusterfile, s.Cluster)
}

// installer creates a cluster on new hosts.
type installer struct {
	session              *session.Session
	desired              *state.Desired
	controlPlanes, nodes []*session.Host
	uploadImages         *steps.Step
	applications         *objects.Applications
	poolApplications     *pools.Applications
}

// planInstall checks everything that init needs. bootstrapRecord is the record of an interrupted init, or nil.
func planInstall(ctx context.Context, s *session.Session, images *clusterfileImages, requested *clusterfile.Cluster, bootstrapRecord *state.Record, ignore []string) (*installer, error) {
	hosts := s.LogIn(ctx, s.LocalClusterfile.Hosts)
	controlPlanes := session.ControlPlanes(hosts)
	record, err := initRecord(s, controlPlanes, images.clusterImage.Image, requested, bootstrapRecord)
	if err != nil {
		return nil, err
	}
	for _, h := range controlPlanes { // init has no flag for a control plane's pool.
		h.Pool = cmp.Or(h.Pool, state.FindHost(record.Spec, h.Address).Pool)
	}
	history.NoteClusterImage(ctx, record.Image)
	desired := &state.Desired{Record: record, Image: images.clusterImage.Image, Blobs: images.clusterImage.Blobs, PinnedImages: addPools(s, record, images)}
	used := append([]*source.ClusterImage{images.clusterImage}, lists.Filter(desired.DistinctPinnedImages(), func(img *source.ClusterImage) bool { return img != images.clusterImage })...)
	// false: init never replaces an image key that the cluster already trusts.
	if err := cmp.Or(record.TrustKeyAndVerify(images.imageKey, false, used...), readOrCreatePKI(ctx, s, desired, controlPlanes)); err != nil {
		return nil, err
	}
	if hosts, err = preflightNewHosts(ctx, s, desired, hosts, controlPlanes, state.NodeOptions{IgnoredChecks: ignore}); err != nil {
		return nil, err
	}
	i := &installer{session: s, desired: desired, controlPlanes: session.ControlPlanes(hosts), nodes: lists.Filter(hosts, func(h *session.Host) bool { return !h.ControlPlane })}
	var warnings []string
	// false: unlike apply, init does not install a changed application again.
	if i.applications, warnings, err = (objects.Builder{Session: s, Desired: desired}).LoadApplications(ctx, i.controlPlanes[0], false); err != nil {
		return nil, err
	}
	if i.poolApplications, err = pools.LoadApplications(ctx, desired); err != nil {
		return nil, err
	}
	// nil: unlike apply, init does not consider the per-pool applications that are already installed.
	printWarnings(s, append(warnings, i.poolApplications.Warnings(nil)...))
	update, err := imagestore.PlanUpdate(ctx, imagestore.OverSSH(i.controlPlanes), imagestore.AddClusterImages(used...))
	if err != nil {
		return nil, err
	}
	i.uploadImages = update.Upload()
	return i, nil
}

// initRecord returns the record that init starts from: the cluster's, an interrupted init's, or a new one.
func initRecord(s *session.Session, controlPlanes []*session.Host, img *image.Image, requested *clusterfile.Cluster, bootstrapRecord *state.Record) (*state.Record, error) {
	record, bootstrapping := cmp.Or(s.StoredRecord, bootstrapRecord), s.StoredRecord == nil
	if record == nil {
		if requested.CACertHash != "" && len(session.LoginProblems(controlPlanes)) == 0 {
			return nil, failure.Refuse(fmt.Sprintf("the Clusterfile describes cluster %s, which was not found on these hosts", s.Cluster),
				"to restore it, use yurtadm restore; to create a new cluster, remove metadata.caCertHash from the file")
		}
		// Start at the Clusterfile's generation, so that a file exported from another cluster is not newer than the cluster it creates.
		record = &state.Record{Spec: state.CloneSpec(s.LocalClusterfile), Image: state.NewImageRef(img), Generation: requested.Generation}
		record.Spec.Hosts, record.Spec.Pools = state.ControlPlanes(s.LocalClusterfile), nil
		return record, nil
	}
	if err := plan.CheckInitMatches(record, requested, s.LocalClusterfile, img, bootstrapping); err != nil {
		return nil, err
	}
	record = record.Clone()
	if plan.CopySettingsForRetry(record, requested, bootstrapping); bootstrapping {
		return record, nil
	}
	return record, session.CheckMajority(controlPlanes)
}

// readOrCreatePKI reads the cluster's CAs and keys, or generates them if there are none.
func readOrCreatePKI(ctx context.Context, s *session.Session, desired *state.Desired, controlPlanes []*session.Host) (err error) {
	if s.StoredRecord != nil || slices.ContainsFunc(s.FilterInstalledControlPlanes(controlPlanes), func(h *session.Host) bool { return h.Observed.CACertHash != "" }) {
		return readPKI(ctx, s, desired, controlPlanes)
	}
	if desired.PKI, err = pki.New(); err != nil {
		return err
	}
	desired.CACert = desired.PKI.CA.Public
	s.Cluster.CACertHash, err = state.HashCACert(desired.CACert)
	return err
}

// addPools records the new pools of the Clusterfile, and returns the images that pools are pinned to. An existing
// pool keeps its image, so that an old Clusterfile never reverts an upgrade.
func addPools(s *session.Session, record *state.Record, images *clusterfileImages) map[string]*source.ClusterImage {
	pinned := map[string]*source.ClusterImage{}
	for _, pool := range s.LocalClusterfile.Pools {
		img, isNew := images.pools[pool.Name], record.Pool(pool.Name) == nil
		if isNew {
			record.Spec.Pools = append(record.Spec.Pools, pool)
		}
		if img == nil {
			continue
		}
		if ref := state.NewImageRef(img.Image); isNew {
			record.SetPinnedVersions(state.PinnedVersions{Name: pool.Name, Image: &ref})
		} else if !ref.HasSameDigest(record.PinnedVersions(pool.Name).Image) {
			s.Out.Warn(fmt.Sprintf("pool %s keeps its current versions; run yurtadm upgrade --pool %[1]s to upgrade it to %s", pool.Name, img.Image.Name))
			continue
		}
		pinned[pool.Name] = img
	}
	return pinned
}

func (i *installer) run(ctx context.Context) error {
	s, record := i.session, i.desired.Record
	changed, err := steps.Run(ctx, s, i.steps()...)
	if err := errors.Join(err, s.SaveToHome()); err != nil {
		return err
	}
	name, size := record.Spec.Name, ui.Count(len(record.HostEntries), "host")
	if skipped := len(s.LocalClusterfile.Hosts) - len(i.controlPlanes) - len(i.nodes); skipped > 0 {
		size += fmt.Sprintf(" (%d offline)", skipped)
	}
	if changed {
		s.Out.Print(fmt.Sprintf("Cluster %s is ready: %s, Kubernetes %s.", name, size, i.desired.Image.Kubernetes))
	} else {
		s.Out.Print(fmt.Sprintf("Cluster %s already exists, with %s. Nothing was changed.", name, size))
	}
	s.Out.Print(fmt.Sprintf("Its pod subnet %s has capacity for %s.", record.Spec.PodSubnet, ui.Count(record.Spec.NodeCapacity(), "node")))
	return nil
}

// steps returns all steps of init. Each host, and the cluster as a whole, runs its own steps in this order, and
// waits for others only through steps.After.
func (i *installer) steps() []*steps.Step {
	s, controlPlanes, nodes := i.session, i.controlPlanes, i.nodes
	provisioner := provision.Builder{Session: s, Desired: i.desired}
	cpBuilder, api := controlplane.Builder(provisioner), objects.Builder(provisioner)

	saveRecord, staticPods := saveBootstrapRecord(controlPlanes, i.desired.Record), cpBuilder.WriteStaticPods(controlPlanes)
	if s.StoredRecord != nil {
		saveRecord.Targets, staticPods = nil, cpBuilder.WriteMissingStaticPods(controlPlanes)
	}
	shareKeys, prepareSteps := cpBuilder.CopySharedKeys(controlPlanes), cpBuilder.PrepareSteps(controlPlanes)
	apiServerReady, storeRecord, pinPools := cpBuilder.AwaitAPIServer(controlPlanes), steps.StoreRecord(s, i.desired.Record), pools.PinPools(s, i.desired)
	controlPlanesReady, nodesReady := provisioner.AwaitNodes(controlPlanes), provisioner.AwaitNodes(nodes)
	// Nodes wait until the CA is saved on the control planes, because a killed run would lose it. They also wait for
	// the image store before their step starts: waiting inside it would use up the workers that the control planes
	// need to start the store.
	startImageStore := prepareSteps[len(prepareSteps)-1]
	nodeSteps := provisioner.NodeSteps(nodes, steps.After(shareKeys, provisioner.IssueKubeletCertificate(nodes)), steps.After(pinPools, provisioner.RegisterNodes(nodes)), startImageStore)
	installApplications := steps.After(controlPlanesReady, steps.After(nodesReady, i.applications.InstallExceptPodNetwork()))
	return slices.Concat([]*steps.Step{
		// The control planes, in parallel.
		provision.SaveHostStateForReset(controlPlanes),
		saveRecord,
		steps.After(saveRecord, shareKeys),
		i.uploadImages,
	}, prepareSteps, cpBuilder.StartSteps(controlPlanes, staticPods), []*steps.Step{
		provisioner.SwitchPrograms(controlPlanes),
		apiServerReady,

		// The cluster.
		steps.After(apiServerReady, cpBuilder.StoreKubeadmConfig(controlPlanes)),
		storeRecord,
		api.PublishNodeConfig(),
		api.SetFeatureLabels(),
		api.InstallAddons(),
		i.poolApplications.Create(s),
		api.CreatePools(nil), // nil: no previous cluster record, as for a new cluster
		pinPools,
		pools.SetPolicy(s, i.desired),
		// The nodes join meanwhile, because the hooks of a chart may need one.
		i.applications.InstallPodNetwork(),
		api.InstallLocalProvisioner(),
		api.SetLocalStorageClass(stepid.SetLocalStorageClass.Named("create StorageClass local")),
		steps.After(storeRecord, provisioner.RegisterNodes(controlPlanes)),
		steps.RemoveFile(stepid.RemoveBootstrapRecord.Named("remove bootstrap record"), controlPlanes, state.BootstrapRecordFile),
		cpBuilder.StartMaintenance(controlPlanes), // the service for backups, certificate renewal and etcd defragmentation
	}, nodeSteps, []*steps.Step{
		steps.After(pinPools, controlPlanesReady),
		nodesReady,
		installApplications,
		steps.After(installApplications, api.SetLocalStorageClass(stepid.CheckDefaultStorageClass.Named("check default StorageClass"))),
	})
}

// saveBootstrapRecord keeps the record in a file until the API server is up, so that an interrupted init can resume.
func saveBootstrapRecord(controlPlanes []*session.Host, record *state.Record) *steps.Step {
	var set steps.FileSet
	data, encodeErr := record.Encode()
	text, err := json.Marshal(data)
	set.Add(state.BootstrapRecordFile, 0o600, text, errors.Join(encodeErr, err))
	return steps.WriteFiles(stepid.SaveBootstrapRecord.Named("save bootstrap record"), controlPlanes, func(*session.Host) *steps.FileSet { return &set })
}
