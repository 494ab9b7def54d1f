//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/test/kwok"
)

const (
	// budget is the maxUnavailable of both daemons.
	budget = "10%"
	// stallTimeout is how long a rollout may go without a new ready pod before it counts as stuck.
	stallTimeout = time.Minute
	idlePeriod   = 30 * time.Second
)

// result has the measurements for one node count. "standard" is the DaemonSet, and "united" the UnitedDaemonSet. A
// rollout that was not measured is nil.
type result struct {
	nodes                           int
	standard, united, soak, prePull *row
	standardOffline, unitedOffline  *row
	idle                            *cost
	peakMemory                      int64
}

// row has the measurements of one rollout, which are one row of the report.
type row struct {
	cost
	updated, online, peakUnavailable int
}

// bench is one cluster that runs both daemons. Only one is updated at a time.
type bench struct {
	*kwok.Cluster
	settings
	nodes, online int
	version       int
	standard      *appsv1.DaemonSet
	united        *v1alpha1.UnitedDaemonSet
	pods          *podCounter
}

func (r *result) measure(ctx context.Context, s settings) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cluster, err := kwok.Start(ctx, kwok.Options{NodeLeaseDuration: s.lease})
	if err != nil {
		return err
	}
	defer func() {
		usage, _ := cluster.Usage(kwok.Controller) // If it has exited, err reports that.
		r.peakMemory = usage.PeakMemory
		cancel()
		cluster.Stop()
		if err == nil {
			err = os.RemoveAll(cluster.Dir)
		} else {
			err = fmt.Errorf("%w (logs are in %s)", err, cluster.Dir)
		}
	}()
	b := &bench{Cluster: cluster, settings: s, nodes: r.nodes, online: r.nodes}
	if b.pods, err = watchPods(ctx, cluster); err != nil {
		return err
	}

	for _, step := range []struct {
		name string
		run  func() error
	}{
		{"join", func() error { return b.join(ctx) }},
		{"first pods", func() error { return b.install(ctx) }},
		{"DaemonSet rollout", func() (err error) { r.standard, err = b.rollOutStandard(ctx); return }},
		{"UnitedDaemonSet rollout", func() (err error) { r.united, err = b.rollOutUnited(ctx, features{}); return }},
		{"UnitedDaemonSet rollout with the default soak", func() (err error) { r.soak, err = b.rollOutUnited(ctx, features{soak: true}); return }},
		{"UnitedDaemonSet rollout with prePull", func() (err error) {
			if b.nodes <= b.prePullUpTo {
				r.prePull, err = b.rollOutUnited(ctx, features{prePull: true})
			}
			return
		}},
		{"idle", func() (err error) {
			r.idle, err = measure(b.Cluster, func() error { return sleep(ctx, idlePeriod) })
			return
		}},
		{"disconnect 20%", func() error { return b.disconnectNodes(ctx) }},
		{"UnitedDaemonSet rollout, 20% offline", func() (err error) { r.unitedOffline, err = b.rollOutUnited(ctx, features{}); return }},
		{"DaemonSet rollout, 20% offline", func() (err error) { r.standardOffline, err = b.rollOutStandard(ctx); return }},
	} {
		log.Printf("%d nodes: %s", r.nodes, step.name)
		err := step.run()
		if err == nil {
			err = b.awaitIdle(ctx)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
	}
	return nil
}

func poolName(pool int) string { return fmt.Sprintf("pool-%02d", pool) }

// nodeNames returns the first n nodes of a pool.
func nodeNames(pool, n int) []string {
	var nodes []string
	for i := range n {
		nodes = append(nodes, fmt.Sprintf("node-%02d-%03d", pool, i))
	}
	return nodes
}

func (b *bench) join(ctx context.Context) error {
	for pool := range b.pools {
		if err := errors.Join(
			b.Create(ctx, &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: poolName(pool)}}),
			b.Join(ctx, map[string]string{openyurt.NodePoolLabel: poolName(pool)}, nodeNames(pool, b.nodes/b.pools)...),
		); err != nil {
			return err
		}
	}
	return b.awaitOnline(ctx)
}

func (b *bench) disconnectNodes(ctx context.Context) error {
	for pool := range b.pools {
		offline := nodeNames(pool, b.nodes/b.pools/5)
		b.online -= len(offline)
		if err := b.Disconnect(ctx, offline...); err != nil {
			return err
		}
	}
	if err := b.awaitOnline(ctx); err != nil {
		return err
	}
	const anyImage = ""
	return b.Await(ctx, "the pods of offline nodes to be marked not ready", func() error {
		for _, object := range []client.Object{b.standard, b.united} {
			if ready := b.pods.ready(object.GetName(), anyImage); ready != b.online {
				return fmt.Errorf("%s has %d ready pods", object.GetName(), ready)
			}
		}
		return nil
	})
}

func (b *bench) awaitOnline(ctx context.Context) error {
	return b.Await(ctx, fmt.Sprintf("%d ready nodes", b.online), func() error {
		var pools openyurt.NodePoolList
		if err := b.List(ctx, &pools); err != nil {
			return err
		}
		ready := 0
		for _, pool := range pools.Items {
			ready += int(pool.Status.ReadyNodeNum)
		}
		if ready != b.online {
			return errors.Join(fmt.Errorf("%d are ready", ready), sleep(ctx, time.Second))
		}
		return nil
	})
}

func (b *bench) nextImage() string {
	b.version++
	// "slow-DURATION" in the name tells kwok how long the pod takes to become ready.
	return fmt.Sprintf("example.com/agent:v%d-slow-%dms", b.version, b.podStartTime.Milliseconds())
}

func (b *bench) install(ctx context.Context) error {
	image := b.nextImage()
	template := func(name string) corev1.PodTemplateSpec {
		return corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{appLabel: name}},
			Spec: corev1.PodSpec{
				Containers: []corev1.Container{{Name: "agent", Image: image}},
				// Tolerate all taints, as most node agents do. Otherwise a DaemonSet does not count offline nodes.
				Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			},
		}
	}
	b.standard = &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "stock"}}
	b.standard.Spec.Template = template(b.standard.Name)
	b.standard.Spec.Selector = &metav1.LabelSelector{MatchLabels: b.standard.Spec.Template.Labels}
	b.standard.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxUnavailable: new(intstr.FromString(budget))}

	b.united = &v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "united"}}
	b.united.Spec.Template = new(template(b.united.Name))
	b.united.Spec.Strategy.MaxUnavailable = new(intstr.FromString(budget))
	for pool := range b.pools {
		b.united.Spec.Subsets = append(b.united.Spec.Subsets, v1alpha1.Subset{Name: poolName(pool), Pool: poolName(pool)})
	}

	for _, object := range []client.Object{b.standard, b.united} {
		if err := b.Create(ctx, object); err != nil {
			return err
		}
		if updated, err := b.awaitReadyPods(ctx, object.GetName(), image); err != nil || updated < b.online {
			return errors.Join(fmt.Errorf("%s started %d of %d pods", object.GetName(), updated, b.online), err)
		}
	}
	return nil
}

func (b *bench) rollOutStandard(ctx context.Context) (*row, error) {
	return b.rollOut(ctx, b.standard, func(image string) { b.standard.Spec.Template.Spec.Containers[0].Image = image })
}

// features are the defaults of a UnitedDaemonSet that a standard DaemonSet does not have.
type features struct{ soak, prePull bool }

func (b *bench) rollOutUnited(ctx context.Context, with features) (*row, error) {
	return b.rollOut(ctx, b.united, func(image string) {
		spec := &b.united.Spec
		spec.Template.Spec.Containers[0].Image, spec.Strategy.PrePull, spec.Strategy.Waves = image, &with.prePull, nil
		if !with.soak {
			spec.Strategy.Waves = []v1alpha1.Wave{{UpTo: intstr.FromString("100%"), Soak: &metav1.Duration{}}}
		}
	})
}

// rollOut times a change of image, from the write to the last ready pod. Writes and CPU are counted
// until the cluster is idle again, so that they include the cleanup.
func (b *bench) rollOut(ctx context.Context, daemon client.Object, setImage func(string)) (*row, error) {
	image, patch := b.nextImage(), client.MergeFrom(daemon.DeepCopyObject().(client.Object))
	setImage(image)
	b.pods.resetFewestReady(daemon.GetName())
	r := &row{online: b.online}
	var took time.Duration
	spent, err := measure(b.Cluster, func() (err error) {
		start := time.Now()
		if err := b.Patch(ctx, daemon, patch); err != nil {
			return err
		}
		r.updated, err = b.awaitReadyPods(ctx, daemon.GetName(), image)
		took = time.Since(start)
		return errors.Join(err, b.awaitSoaks(ctx), b.awaitIdle(ctx))
	})
	if err != nil {
		return nil, err
	}
	r.cost, r.peakUnavailable = *spent, b.online-b.pods.fewestReady(daemon.GetName())
	r.time = took
	return r, nil
}

// awaitReadyPods returns how many pods of an image are ready, once every online node has one or they stall.
func (b *bench) awaitReadyPods(ctx context.Context, daemon, image string) (int, error) {
	updated, lastProgress := 0, time.Now()
	for updated < b.online && time.Since(lastProgress) < stallTimeout {
		if err := errors.Join(sleep(ctx, 20*time.Millisecond), b.Err(), b.pods.err()); err != nil {
			return updated, err
		}
		if now := b.pods.ready(daemon, image); now != updated {
			updated, lastProgress = now, time.Now()
		}
	}
	return updated, nil
}

// awaitSoaks waits until no subset monitors its new pods. Nothing is written meanwhile, so the cluster looks idle.
func (b *bench) awaitSoaks(ctx context.Context) error {
	if len(b.united.Spec.Strategy.Waves) > 0 {
		return nil
	}
	return b.Await(ctx, "the last soak to end", func() error {
		var daemon v1alpha1.UnitedDaemonSet
		if err := b.Get(ctx, client.ObjectKeyFromObject(b.united), &daemon); err != nil || daemon.Status.Phase.Complete() {
			return err
		}
		return errors.Join(fmt.Errorf("its phase is %s", daemon.Status.Phase), sleep(ctx, time.Second))
	})
}

// awaitIdle waits for two seconds in which nothing but heartbeats is written.
func (b *bench) awaitIdle(ctx context.Context) error {
	audit, err := b.Audit()
	if err != nil {
		return err
	}
	return b.Await(ctx, "the cluster to be idle", func() error {
		if err := sleep(ctx, 2*time.Second); err != nil {
			return err
		}
		requests, err := audit.Next()
		for _, request := range requests {
			if request.IsWrite() {
				return fmt.Errorf("%+v", request)
			}
		}
		return err
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
