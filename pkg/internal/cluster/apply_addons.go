package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// planObjects applies only the addons that differ between the two images, so a user's own edits to
// the others last.
func (a *applier) planObjects(ctx context.Context) error {
	before, beforeErr := decodeManifests(a.oldImage.Manifests)
	now, nowErr := decodeManifests(a.image.Manifests)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	changed := filter(now, func(object *unstructured.Unstructured) bool {
		return !slices.ContainsFunc(before, func(old *unstructured.Unstructured) bool { return equality.Semantic.DeepEqual(old, object) })
	})
	for _, object := range changed {
		a.plan.say("", fmt.Sprintf("update %s %s", object.GetKind(), object.GetName()))
	}
	if len(changed) > 0 {
		a.plan.then(func(ctx context.Context) error {
			defer a.out.Begin(inCluster, "update the addons").End()
			if err := a.api.ApplyAll(ctx, changed); err != nil {
				return err
			}
			a.out.Step("update the addons")
			return await.Until(ctx, "the daemon controller's new pods", startLimit, a.controllerRolled)
		})
	}

	proxy := a.keepConfigMap("give kube-proxy its settings", func() (*corev1.ConfigMap, error) { return kubeProxyConfig(a.record.spec) })
	steps := []*step{proxy, a.installAddons(a.planes)}
	for _, pool := range a.record.spec.Pools {
		steps = append(steps, a.settlePool(pool))
	}
	if names := due(ctx, steps)[nil]; len(names) > 0 {
		a.plan.say("", names...)
		a.plan.then(func(ctx context.Context) error { return a.must(ctx, steps...) })
	}
	wanted := a.record.spec
	a.plan.then(func(ctx context.Context) error {
		return a.commit(ctx, func(stored *record) {
			for _, pool := range wanted.Pools {
				listed := stored.ensurePool(pool.Name)
				listed.Labels, listed.Site, listed.Cloud = pool.Labels, pool.Site, pool.Cloud
			}
		})
	})
	return nil
}

func (a *applier) controllerRolled(ctx context.Context) error {
	var d appsv1.Deployment
	if err := a.api.Get(ctx, client.ObjectKey{Namespace: addon.Namespace, Name: addon.Name}, &d); err != nil {
		return client.IgnoreNotFound(err)
	}
	if s := d.Status; s.ObservedGeneration < d.Generation || s.UpdatedReplicas < s.Replicas || s.AvailableReplicas == 0 {
		return fmt.Errorf("%d of %d are new, and %d available", s.UpdatedReplicas, s.Replicas, s.AvailableReplicas)
	}
	return nil
}

// settlePool takes away only the labels that the spec once gave.
func (a *applier) settlePool(pool clusterfile.Pool) *step {
	var was clusterfile.Pool
	if listed := a.old.pool(pool.Name); listed != nil {
		was = *listed
	}
	has := &openyurt.NodePool{}
	edited := func() *openyurt.NodePool {
		next := has.DeepCopy()
		next.Labels = relabel(next.Labels, was.Labels, pool.Labels)
		next.Spec.Labels = relabel(next.Spec.Labels, labels.Set{nodeconfig.SiteLabel: ""}, newNodePool(pool).Spec.Labels)
		return next
	}
	return &step{
		Name: "set up pool " + pool.Name, On: wholeCluster(),
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			has = &openyurt.NodePool{}
			err := a.api.Get(ctx, client.ObjectKey{Name: pool.Name}, has)
			return err == nil && equality.Semantic.DeepEqual(has, edited()), client.IgnoreNotFound(err)
		},
		Do: func(ctx context.Context, _ *machine) error {
			if has.Name == "" {
				return a.api.Create(ctx, newNodePool(pool))
			}
			return a.api.Patch(ctx, edited(), client.MergeFrom(has))
		},
	}
}

func relabel(has, was, wants labels.Set) labels.Set {
	has = maps.Clone(has)
	maps.DeleteFunc(has, func(key, _ string) bool { return was.Has(key) })
	return labels.Merge(has, wants)
}

// planDaemons moves the daemons' own templates while every pool is held where it is, and then lets the
// pools follow one by one.
func (a *applier) planDaemons(ctx context.Context) error {
	before, beforeErr := imageDaemons(a.oldImage, a.old.spec)
	now, nowErr := imageDaemons(a.image, a.record.spec)
	if err := errors.Join(beforeErr, nowErr); err != nil {
		return err
	}
	changed := filter(now, func(d daemons.Daemon) bool {
		old, err := daemons.Named(before, d.Key())
		return err != nil || !daemons.SameTemplate(old.Base, d.Base)
	})
	for _, d := range changed {
		a.plan.say("", fmt.Sprintf("move %s to %s, pool by pool", d.Name, apps.Version(d.Base)))
	}
	if len(changed) > 0 {
		a.plan.then(func(ctx context.Context) error { return a.rebase(ctx, changed) })
	}
	a.planSettings()

	rolls := len(changed) > 0
	for _, pool := range a.record.spec.Pools {
		moves, err := a.poolMoves(ctx, pool.Name)
		if err != nil {
			return err
		}
		for _, m := range filter(moves, func(m *move) bool { return m.differs }) {
			a.plan.say("", fmt.Sprintf("move %s from %s to %s in pool %s", m.daemon.Name, m.from, m.to, pool.Name))
			rolls = true
		}
		if img := a.pinned[pool.Name]; img != nil && !a.record.pins(pool.Name).Image.same(a.old.pins(pool.Name).Image) {
			if err := a.checkPool(ctx, pool.Name, img.Image, a.AllowDowngrade); err != nil {
				return err
			}
			a.plan.say("", fmt.Sprintf("pin pool %s to %s", pool.Name, refOf(img.Image)))
		} else if img == nil && a.old.pins(pool.Name).Image != nil {
			a.plan.say("", "let pool "+pool.Name+" follow the cluster's image")
		}
	}
	for _, pool := range a.record.spec.Pools {
		a.plan.then(func(ctx context.Context) error { return a.rollPool(ctx, pool, rolls) })
	}
	return nil
}

// planSettings stores the image and the settings, once all that is found by comparing old and new is done.
func (a *applier) planSettings() {
	wanted, old, upgrading := a.record, a.old.spec, a.upgrading()
	differs := upgrading || old.ControlPlaneEndpoint != wanted.spec.ControlPlaneEndpoint ||
		!equality.Semantic.DeepEqual(old.Kubeadm, wanted.spec.Kubeadm) || !equality.Semantic.DeepEqual(old.Kubelet, wanted.spec.Kubelet)
	if differs {
		a.plan.say("", "store kubeadm's configuration")
	}
	a.plan.then(func(ctx context.Context) error {
		if differs {
			if err := a.uploadKubeadmConfig(ctx, a.planes[0]); err != nil {
				return err
			}
		}
		return a.commit(ctx, func(stored *record) {
			has, wants := stored.spec, wanted.spec
			has.Kubeadm, has.Kubelet, has.KubeProxy = wants.Kubeadm, wants.Kubelet, wants.KubeProxy
			has.HostAliases, has.ControlPlaneEndpoint = wants.HostAliases, wants.ControlPlaneEndpoint
			if upgrading {
				stored.Image, stored.Upgrading, has.Image = wanted.Image, nil, wants.Image
			}
		})
	})
}

// rebase gives daemons new templates, which only the control planes and the nodes in no pool follow at once.
func (a *applier) rebase(ctx context.Context, changed []daemons.Daemon) error {
	pools, err := a.listPools(ctx)
	if err != nil {
		return err
	}
	now := time.Now().UTC().Format(metav1.RFC3339Micro)
	var rolling []daemons.Daemon
	for _, wanted := range changed {
		d := daemons.Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: wanted.Namespace, Name: wanted.Name}}}
		err := d.Edit(ctx, a.api, func(d daemons.Daemon) (err error) {
			if daemons.SameTemplate(d.Base, wanted.Base) {
				return nil
			}
			for _, pool := range pools {
				if d.Subset(pool).Patch == nil && a.record.pool(pool.Name) != nil && err == nil {
					d.Own(pool).Patch, err = apps.ReplacePatch(d.Base)
					metav1.SetMetaDataAnnotation(&d.ObjectMeta, movedAt(pool.Name), now)
				}
			}
			d.Spec.Template, d.Spec.Sequence = wanted.Base, wanted.Spec.Sequence
			return err
		})
		if err != nil {
			return fmt.Errorf("daemon %s: %w", wanted.Key(), err)
		}
		rolling = append(rolling, d)
	}
	_, err = daemons.Follow(ctx, a.api, daemons.Pool{Name: apps.DefaultSubset}, rolling, a.out)
	return err
}

// poolMoves returns what takes a pool to its image or the cluster's. Daemons that were moved on their
// own stay. A pool that is not there yet has none.
func (a *applier) poolMoves(ctx context.Context, pool string) ([]*move, error) {
	if err := a.api.Get(ctx, client.ObjectKey{Name: pool}, &openyurt.NodePool{}); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var img *image.Image
	if own := a.pinned[pool]; own != nil {
		img = own.Image
	}
	moves, err := a.planMoves(ctx, pool, Upgrade{Unpin: img == nil, Pace: a.Pace}, img)
	return filter(moves, func(m *move) bool { return !slices.Contains(a.record.pins(pool).Daemons, m.name()) }), err
}

// rollPool also waits for what an earlier run left rolling, so that a pool which fails stops the next.
func (a *applier) rollPool(ctx context.Context, pool clusterfile.Pool, rolls bool) error {
	pins := a.record.pins(pool.Name)
	if err := a.commit(ctx, func(stored *record) {
		stored.setPins(pins)
		stored.ensurePool(pool.Name).Image = pool.Image
	}); err != nil || !rolls {
		return err
	}
	moves, err := a.poolMoves(ctx, pool.Name)
	if err != nil {
		return err
	}
	if moves = filter(moves, func(m *move) bool { return m.differs || m.incomplete() }); len(moves) == 0 {
		return nil
	}
	if err := a.startMoves(ctx, moves); err != nil {
		return err
	}
	return a.seeThrough(ctx, moves, false)
}
