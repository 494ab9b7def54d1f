package daemons

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// ApproveWaves approves the waves that the subsets of these pools are waiting for, and returns their statuses.
func (d *Daemon) ApproveWaves(ctx context.Context, api client.Client, pools []Pool) ([]apps.SubsetStatus, error) {
	isWaiting := func(status *apps.SubsetStatus) bool { return status.Phase == apps.PhaseWaitingForApproval }
	return d.decide(ctx, api, pools, isWaiting, (*apps.UnitedDaemonSet).Approve)
}

// RetryFailed retries the target revisions that have failed in the subsets of these pools, and returns their statuses.
func (d *Daemon) RetryFailed(ctx context.Context, api client.Client, pools []Pool) ([]apps.SubsetStatus, error) {
	retried, err := d.decide(ctx, api, pools, (*apps.SubsetStatus).TargetFailed, (*apps.UnitedDaemonSet).Retry)
	if err != nil || d.Name != nodeconfig.ProgramsDaemon {
		return retried, err
	}
	return retried, errors.Join(lists.Map(retried, func(status apps.SubsetStatus) error { return d.deleteFailedPods(ctx, api, status) })...)
}

// decide writes an approval or a retry for each subset of these pools that needs one.
func (d *Daemon) decide(ctx context.Context, api client.Client, pools []Pool, needs func(*apps.SubsetStatus) bool, decision func(*apps.UnitedDaemonSet, string) error) (decided []apps.SubsetStatus, err error) {
	if err := d.awaitObservedSpec(ctx, api); err != nil {
		return nil, err
	}
	err = d.Edit(ctx, api, func(d Daemon) error {
		if err := d.ReadPoolStatuses(ctx, api, pools...); err != nil {
			return err
		}
		decided = nil
		for _, name := range slices.Compact(slices.Sorted(slices.Values(lists.Map(pools, d.SubsetName)))) {
			if status := d.Status.Subset(name); status != nil && needs(status) {
				if err := decision(d.UnitedDaemonSet, name); err != nil {
					return err
				}
				decided = append(decided, *status)
			}
		}
		return nil
	})
	if err != nil || !slices.ContainsFunc(decided, func(status apps.SubsetStatus) bool { return isListedPool(status.Name) }) {
		return decided, err
	}
	// Even an empty edit removes the approvals and retries of listed pools, once the controller has observed them.
	if err := d.awaitObservedSpec(ctx, api); err != nil {
		return decided, err
	}
	return decided, d.Edit(ctx, api, func(Daemon) error { return nil })
}

// dropObservedApprovalsAndRetries removes the approvals and retries of listed pools, of which there can be thousands. Each is
// in its pool's status once the controller has observed it.
func (d Daemon) dropObservedApprovalsAndRetries() {
	if d.IsObserved() {
		d.Spec.Approvals = slices.DeleteFunc(d.Spec.Approvals, func(a apps.Approval) bool { return isListedPool(a.Subset) })
		d.Spec.Retries = slices.DeleteFunc(d.Spec.Retries, func(r apps.RolloutReference) bool { return isListedPool(r.Subset) })
	}
}

// deleteFailedPods makes the failed nodes retry: a node tries to install its programs (the kubelet and other
// binaries) only once for each pod.
func (d *Daemon) deleteFailedPods(ctx context.Context, api client.Client, status apps.SubsetStatus) error {
	for _, node := range status.FailedNodes {
		if err := api.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(d.Namespace), client.MatchingFields{"spec.nodeName": node.Name},
			client.MatchingLabels{apps.DaemonLabel: d.ID(), apps.RevisionLabel: status.TargetRevision}); err != nil {
			return err
		}
	}
	return nil
}

// RetryDefaultSubset retries the target revision of the subset "default", if it has failed. It does not delete pods.
func (d *Daemon) RetryDefaultSubset(ctx context.Context, api client.Client) error {
	if err := d.awaitObservedSpec(ctx, api); err != nil {
		return err
	}
	return d.Edit(ctx, api, func(d Daemon) error {
		if status := d.Status.Subset(apps.DefaultSubset); status != nil && status.TargetFailed() {
			return d.Retry(apps.DefaultSubset)
		}
		return nil
	})
}
