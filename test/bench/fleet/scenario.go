//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/test/kwok"
)

const (
	nodesPerPool = 2
	poolWaves    = "1,10%,100%"
	pollInterval = 2 * time.Second
)

// result has the measurements for one pool count.
type result struct {
	pools int
	// start and status are the durations of the commands upgrade --no-wait and status. rollout is the time until the
	// PoolRollout is done.
	start, status, rollout time.Duration
	// cpu and etcd are what the upgrade adds. peakMemory is the controller's since it started.
	cpu           time.Duration
	etcd          kwok.EtcdUsage
	etcdWrites    map[string]kwok.EtcdWrites
	peakMemory    int64
	largestObject int
	// etcdFileSize is the size after the upgrade. The growth does not show the free pages that the upgrade has reused.
	etcdFileSize int64
}

// bench is one cluster with one daemon.
type bench struct {
	*kwok.Cluster
	result
	daemon      *v1alpha1.UnitedDaemonSet
	record      *corev1.Secret
	poolRollout *v1alpha1.PoolRollout
}

func measure(ctx context.Context, pools int, nodeLeaseDuration time.Duration) (result, error) {
	cluster, err := kwok.Start(ctx, kwok.Options{NodeLeaseDuration: nodeLeaseDuration})
	if err != nil {
		return result{}, err
	}
	defer cluster.Stop()
	b := &bench{Cluster: cluster, result: result{pools: pools}}
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"join", b.join}, {"store the cluster record", b.storeRecord}, {"first pods", b.install},
		{"upgrade", b.upgradeAndCountWrites}, {"status", b.timeStatus}, {"object sizes", b.findLargestObject},
	} {
		log.Printf("%d pools: %s", pools, step.name)
		if err := step.run(ctx); err != nil {
			return b.result, fmt.Errorf("%s: %w (logs are in %s)", step.name, err, cluster.Dir)
		}
	}
	cluster.Stop()
	return b.result, os.RemoveAll(cluster.Dir)
}

func poolName(pool int) string { return fmt.Sprintf("shop-%04d", pool) }

func (b *bench) join(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range b.pools {
		pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: poolName(i), Labels: map[string]string{"kind": "shop"}}}
		var nodes []string
		for n := range nodesPerPool {
			nodes = append(nodes, fmt.Sprint(pool.Name, "-", n))
		}
		group.Go(func() error {
			return errors.Join(b.Create(ctx, pool), b.Join(ctx, map[string]string{openyurt.NodePoolLabel: poolName(i)}, nodes...))
		})
	}
	return group.Wait()
}

// storeRecord gives the cluster a record with every pool, so that the commands read and write it as in a real cluster.
// Its only host is a closed port on loopback.
func (b *bench) storeRecord(ctx context.Context) error {
	spec := []byte("name: shops\nhosts: [{address: 127.0.0.1, controlPlane: true, ssh: {port: 1}}]\npools:\n")
	for i := range b.pools {
		spec = fmt.Appendf(spec, "- {name: %s, site: %[1]s, labels: {kind: shop}}\n", poolName(i))
	}
	resolved := fmt.Appendf(nil, `{apiVersion: yurtadm.io/v1alpha3, kind: ClusterRecord, image: {name: edge, root: {digest: "sha256:%064d"}},
		members: [{address: 127.0.0.1, node: control-plane, ip: 127.0.0.1}]}`, 0)
	b.record = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "yurtadm-cluster"}, Type: "yurtadm.io/cluster-record",
		Data: map[string][]byte{"spec.yaml": spec, "resolved.yaml": resolved},
	}
	return b.Create(ctx, b.record)
}

// install creates a daemon with the default strategy, which pre-pulls images and monitors each pool's new pods.
func (b *bench) install(ctx context.Context) error {
	b.daemon = &v1alpha1.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "agent"}}
	b.daemon.Spec.Template = &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "agent", Image: "example.com/agent:1"}}}}
	if err := b.Create(ctx, b.daemon); err != nil {
		return err
	}
	return b.poll(ctx, b.daemon, func() bool {
		return b.daemon.Status.Phase == v1alpha1.PhaseDone && int(b.daemon.Status.Available) == b.pools*nodesPerPool
	})
}

// poll reads an object until isDone is true.
func (b *bench) poll(ctx context.Context, object client.Object, isDone func() bool) error {
	return b.Await(ctx, object.GetName(), func() error {
		if err := b.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil || isDone() {
			return err
		}
		time.Sleep(pollInterval)
		return errors.New("it is not done")
	})
}

func (b *bench) upgradeAndCountWrites(ctx context.Context) error {
	stop, err := b.WatchEtcd(ctx)
	if err != nil {
		return err
	}
	upgradeErr := b.upgrade(ctx)
	b.etcdWrites, err = stop()
	return errors.Join(upgradeErr, err)
}

func (b *bench) upgrade(ctx context.Context) error {
	controllerBefore, controllerErr := b.Usage(kwok.Controller)
	etcdBefore, etcdErr := b.EtcdUsage(ctx)
	started := time.Now()
	_, err := b.Yurtadm(ctx, "upgrade", "--kubeconfig", b.Kubeconfig, "--pool-selector", "kind=shop", "--daemon", "agent", "--set", "agent=example.com/agent:2",
		"--pool-waves", poolWaves, "--no-wait")
	b.start = time.Since(started)
	var all v1alpha1.PoolRolloutList
	if err := errors.Join(controllerErr, etcdErr, err, b.List(ctx, &all)); err != nil {
		return err
	}
	log.Printf("%d pools: the command took %.1f s", b.pools, b.start.Seconds())

	b.poolRollout = &all.Items[0]
	status := &b.poolRollout.Status
	if err := b.poll(ctx, b.poolRollout, func() bool { return status.Phase == v1alpha1.PhaseDone || status.Phase.Stalled() }); err != nil || int(status.Updated) != b.pools {
		return errors.Join(fmt.Errorf("%d pools are updated: %s", status.Updated, status.Message), err)
	}
	b.rollout = time.Since(started)
	controller, controllerErr := b.Usage(kwok.Controller)
	etcd, etcdErr := b.EtcdUsage(ctx)
	b.cpu, b.peakMemory = controller.CPU-controllerBefore.CPU, controller.PeakMemory
	b.etcdFileSize = etcd.FileSize
	b.etcd = kwok.EtcdUsage{FileSize: etcd.FileSize - etcdBefore.FileSize, Written: etcd.Written - etcdBefore.Written}
	return errors.Join(controllerErr, etcdErr)
}

// timeStatus ignores the exit status, which reports that the control plane's host is unreachable.
func (b *bench) timeStatus(ctx context.Context) error {
	started := time.Now()
	out, runErr := b.Yurtadm(ctx, "status", "--kubeconfig", b.Kubeconfig, "-o", "json")
	b.status = time.Since(started)
	var status struct {
		Pools []struct{ Daemons []struct{ Version string } }
	}
	if err := json.Unmarshal(out, &status); err != nil {
		return errors.Join(runErr, err)
	}
	updated := 0
	for _, pool := range status.Pools {
		if len(pool.Daemons) == 1 && pool.Daemons[0].Version == "2" {
			updated++
		}
	}
	if updated != b.pools {
		return errors.Join(fmt.Errorf("it shows the new version in %d pools", updated), runErr)
	}
	return nil
}

func (b *bench) findLargestObject(ctx context.Context) error {
	for _, object := range []client.Object{b.daemon, b.poolRollout, b.record} {
		if err := b.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		text, err := json.Marshal(object)
		if err != nil {
			return err
		}
		b.largestObject = max(b.largestObject, len(text))
	}
	return nil
}
