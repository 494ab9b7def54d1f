package daemons

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// controllerTimeout is how long to wait for the daemon controller. It is long enough for a leader election.
const controllerTimeout = 2 * time.Minute

// AwaitObserved waits until the controller has observed the daemon's spec.
func (d *Daemon) AwaitObserved(ctx context.Context, api client.Reader) error {
	return await.Until(ctx, "the daemon controller to observe "+d.Key(), controllerTimeout, func(ctx context.Context) error {
		if err := d.Refresh(ctx, api); err != nil || d.IsObserved() {
			return err
		}
		return errors.New("the status is not updated; check the pods of the Deployment kube-system/yurt-daemon-controller")
	})
}

// RetryIfFailed retries the pool's target revision if it has failed, and reports whether it had failed.
func (d *Daemon) RetryIfFailed(ctx context.Context, api client.Client, pool Pool) (retried bool, err error) {
	if err := d.AwaitObserved(ctx, api); err != nil {
		return false, err
	}
	err = d.Edit(ctx, api, func(d Daemon) error {
		status := d.SubsetStatus(pool)
		if retried = status != nil && status.TargetFailed(); retried {
			return d.Retry(status.Name)
		}
		return nil
	})
	if retried && err == nil && d.Name == nodeconfig.ProgramsDaemon {
		err = d.deleteFailedPods(ctx, api, pool)
	}
	return retried, err
}

// deleteFailedPods makes the failed nodes retry: a node tries to install its programs (the kubelet and other
// binaries) only once for each pod.
func (d *Daemon) deleteFailedPods(ctx context.Context, api client.Client, pool Pool) error {
	status := d.SubsetStatus(pool)
	for _, node := range status.FailedNodes {
		if err := api.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(d.Namespace), client.MatchingFields{"spec.nodeName": node.Name},
			client.MatchingLabels{apps.DaemonLabel: d.ID(), apps.RevisionLabel: status.TargetRevision}); err != nil {
			return err
		}
	}
	return nil
}

// RetryFailedSubsets is RetryIfFailed for subsets by name. It does not delete pods.
func (d *Daemon) RetryFailedSubsets(ctx context.Context, api client.Client, names ...string) error {
	if err := d.AwaitObserved(ctx, api); err != nil {
		return err
	}
	return d.Edit(ctx, api, func(d Daemon) error {
		var errs []error
		for _, name := range names {
			if status := d.Status.Subset(name); status != nil && status.TargetFailed() {
				errs = append(errs, d.Retry(name))
			}
		}
		return errors.Join(errs...)
	})
}
