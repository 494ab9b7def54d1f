package daemons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
)

// ControllerTimeout is how long to wait for the daemon controller. It is long enough for a leader election.
const ControllerTimeout = 2 * time.Minute

// ListWithStatus is List with the statuses of all listed pools.
func ListWithStatus(ctx context.Context, api client.Reader) ([]Daemon, error) {
	all, err := List(ctx, api)
	for i := range all {
		if err := all[i].ReadPoolStatuses(ctx, api); err != nil {
			return nil, err
		}
	}
	return all, err
}

// ReadPoolStatuses adds the statuses of listed pools to the daemon's status: at least those of the given pools, or all
// if none is given. If the daemon was observed when it was read, they describe its spec or a later one.
func (d *Daemon) ReadPoolStatuses(ctx context.Context, api client.Reader, pools ...Pool) error {
	var stored apps.DaemonPoolStatusList
	var err error
	switch {
	case !d.HasPoolLists() || (len(pools) > 0 && !slices.ContainsFunc(pools, d.isListed)):
		return nil
	case len(pools) == 1:
		stored.Items = make([]apps.DaemonPoolStatus, 1)
		err = client.IgnoreNotFound(api.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.PoolStatusName(pools[0].Name)}, &stored.Items[0]))
	default:
		err = api.List(ctx, &stored, client.InNamespace(d.Namespace), client.MatchingLabels{apps.DaemonLabel: d.ID()})
	}
	if err != nil {
		return fmt.Errorf("read the status of %s in its pools: %w", d.Key(), err)
	}
	listed := sets.New[string]()
	for _, entry := range d.Spec.Subsets {
		listed.Insert(entry.Pools...)
	}
	d.Status.Subsets = slices.DeleteFunc(d.Status.Subsets, func(status apps.SubsetStatus) bool { return isListedPool(status.Name) })
	d.poolHistories = map[string]map[string]int64{}
	for _, item := range stored.Items {
		if pool, ok := apps.ListedPoolOf(item.Status.Name); ok && listed.Has(pool) {
			d.Status.Subsets, d.poolHistories[item.Status.Name] = append(d.Status.Subsets, item.Status), item.History
		}
	}
	return nil
}

// AwaitObserved waits until the controller has observed the daemon's spec, and then calls ReadPoolStatuses.
func (d *Daemon) AwaitObserved(ctx context.Context, api client.Reader, pools ...Pool) error {
	if err := d.awaitObservedSpec(ctx, api); err != nil {
		return err
	}
	return d.ReadPoolStatuses(ctx, api, pools...)
}

func (d *Daemon) awaitObservedSpec(ctx context.Context, api client.Reader) error {
	return d.awaitController(ctx, api, Daemon.IsObserved)
}

// SupportsPoolLists reports whether the controller that wrote the status knows lists of pools, and PoolRollouts.
func (d Daemon) SupportsPoolLists() bool { return d.Status.ListedPools != nil }

// AssumePoolListSupport sets what SupportsPoolLists reports, for a daemon that its controller has not observed yet.
func (d Daemon) AssumePoolListSupport(supported bool) {
	if d.Status.ListedPools = nil; supported {
		d.Status.ListedPools = new(int32)
	}
}

// AwaitPoolListSupport waits until a controller that has just been installed has taken over from an older one.
func (d *Daemon) AwaitPoolListSupport(ctx context.Context, api client.Reader) error {
	return d.awaitController(ctx, api, Daemon.SupportsPoolLists)
}

func (d *Daemon) awaitController(ctx context.Context, api client.Reader, isDone func(Daemon) bool) error {
	return await.Until(ctx, "the daemon controller to observe "+d.Key(), ControllerTimeout, func(ctx context.Context) error {
		if err := d.Refresh(ctx, api); err != nil || isDone(*d) {
			return err
		}
		return errors.New("the status is not updated; check the pods of the Deployment kube-system/yurt-daemon-controller")
	})
}
