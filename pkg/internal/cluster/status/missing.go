package status

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

const nodePoolKind = "NodePool"

// findMissing looks for the spec's NodePools, and then for the objects of the images. store is nil if the image store
// is unreachable.
func (o *observed) findMissing(ctx context.Context, s *session.Session, store image.Blobs) error {
	o.addCheckFailure("the NodePools", o.findMissingPools(ctx, s))
	o.addCheckFailure("the daemons' settings", o.findMissingSettings(ctx, s))
	if store == nil {
		return errors.New("the image is stored on the control planes, and the SSH login to all of them failed\n" + loginNextStep)
	}
	return session.ReadWithTimeout(ctx, func(ctx context.Context) error {
		desired, err := loadDesired(ctx, o.record, store)
		if err != nil {
			return err
		}
		o.addCheckFailure("for what no image has any more", o.findRetired(ctx, s, desired))
		installed, err := render.InstalledApplications(ctx, desired)
		if err != nil {
			return err
		}
		if installed, o.helmReleases, err = s.ReadHelmReleases(o.record, installed); err != nil {
			return err
		}
		expected, err := render.ExpectedObjects(desired, installed)
		if err != nil {
			return err
		}
		applications, err := s.API.ToUnstructured(lists.Map(render.PoolApplicationNames(o.record, desired.Image), func(name string) client.Object { return poolapps.New(name).PoolApplication })...)
		if err != nil {
			return err
		}
		missing, err := s.API.FindMissing(ctx, append(render.ObjectsOf(expected), applications...))
		o.missingObjects = append(o.missingObjects, missing...)
		return err
	})
}

func (o *observed) findMissingPools(ctx context.Context, s *session.Session) error {
	var list openyurt.NodePoolList
	if err := s.API.List(ctx, &list); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return err
	}
	present := sets.New(lists.Map(list.Items, func(pool openyurt.NodePool) string { return pool.Name })...)
	absent := lists.Filter(o.record.Spec.Pools, func(pool clusterfile.Pool) bool { return !present.Has(pool.Name) })
	objects, err := s.API.ToUnstructured(lists.Map(absent, func(pool clusterfile.Pool) client.Object { return render.NodePool(pool) })...)
	o.missingObjects = append(o.missingObjects, objects...)
	return err
}

// findMissingSettings looks for the copies of ConfigMaps and Secrets that the daemons' revisions in use reference.
func (o *observed) findMissingSettings(ctx context.Context, s *session.Session) error {
	all, err := daemons.List(ctx, s.API)
	if err != nil {
		return nil //nolint:nilerr // observePods lists the daemons too, and reports the error.
	}
	var referenced []settings.Ref
	for _, d := range all {
		inUse, err := d.SettingsInUse(ctx, s.API)
		if err != nil {
			return err
		}
		referenced = append(referenced, lists.Filter(inUse, settings.Ref.IsCopy)...)
	}
	missing, err := settings.FindMissing(ctx, s.API, settings.SortUnique(referenced))
	for _, r := range missing {
		object := &unstructured.Unstructured{}
		object.SetKind(string(r.Kind))
		object.SetNamespace(r.Namespace)
		object.SetName(r.Name)
		o.missingObjects = append(o.missingObjects, object)
	}
	return err
}

// checkMissingFromCluster reports what is in the spec but not in the cluster.
func (o *observed) checkMissingFromCluster() (findings []Finding) {
	if o.record == nil {
		return nil
	}
	for _, object := range o.missingObjects {
		name := object.GetKind() + " " + strings.TrimPrefix(keyOf(object), "/")
		f := Finding{Code: ObjectMissing, Object: name, Cause: "missing from the cluster", NextStep: "run yurtadm apply to create what is missing", subjectKind: "object", subjectName: name}
		if object.GetKind() == nodePoolKind {
			f.Code, f.Pool = NodePoolMissing, object.GetName()
		}
		findings = append(findings, f)
	}
	for _, name := range slices.Sorted(maps.Keys(o.helmReleases)) {
		if release := o.helmReleases[name]; !release.IsDeployed() {
			findings = append(findings, Finding{
				Code: HelmReleaseNotDeployed, Object: release.String(), Cause: "its status is " + release.Status.String(),
				NextStep: "run yurtadm apply to install it again", subjectKind: "object", subjectName: release.String(),
			})
		}
	}
	nodes := o.nodesByName()
	for _, entry := range o.record.HostEntries {
		if o.nodesListed && nodes[entry.Node] == nil {
			f := Finding{
				Code: NodeMissing, Node: entry.Node, Cause: "it is in the spec, but has no Node object",
				NextStep: "run yurtadm apply to register it again, or remove it from the Clusterfile and add --prune", subjectKind: "node", subjectName: entry.Node,
			}
			if listed := state.FindHost(o.record.Spec, entry.Address); listed != nil {
				f.Pool = listed.Pool
			}
			findings = append(findings, f)
		}
	}
	for i := range findings {
		if findings[i].Severity = Problem; o.isApplyRecent() {
			findings[i].Severity = transient
		}
	}
	return findings
}

// loadDesired reads the cluster's and the pools' images from the image store.
func loadDesired(ctx context.Context, record *state.Record, store image.Blobs) (*state.Desired, error) {
	own, err := session.LoadImage(ctx, store, record.Image)
	if err != nil {
		return nil, err
	}
	desired := &state.Desired{Record: record, Image: own.Image, Blobs: own.Blobs, PinnedImages: map[string]*source.ClusterImage{}}
	loaded := map[string]*source.ClusterImage{record.Image.Root.Digest.String(): own}
	for _, pool := range record.PinnedPools {
		if pool.Image == nil {
			continue
		}
		// Many pools share a few images, so each image is loaded only once.
		if digest := pool.Image.Root.Digest.String(); loaded[digest] == nil {
			if loaded[digest], err = session.LoadImage(ctx, store, *pool.Image); err != nil {
				return nil, err
			}
		}
		desired.PinnedImages[pool.Name] = loaded[pool.Image.Root.Digest.String()]
	}
	return desired, nil
}
