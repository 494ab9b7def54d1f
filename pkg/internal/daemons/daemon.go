// Package daemons reads and edits UnitedDaemonSets from one pool's point of view, using only the Kubernetes API.
package daemons

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// Daemon is a UnitedDaemonSet and the template that its subsets patch.
type Daemon struct {
	*apps.UnitedDaemonSet
	// BaseTemplate is spec.template, or the template of the adopted DaemonSet that spec.targetRef names. It is nil
	// while that DaemonSet is missing.
	BaseTemplate *corev1.PodTemplateSpec
	// poolHistories has each revision's number in a listed pool's history, by subset name and then by revision name.
	// It covers only the pools whose status was read.
	poolHistories map[string]map[string]int64
}

// ErrNoController means that the UnitedDaemonSet CRD is not installed.
var ErrNoController = errors.New("this cluster has no daemon controller\n" +
	"if yurtadm created it, run yurtadm apply; otherwise: yurtadm addon manifest | kubectl apply --server-side -f -")

// NewReference returns a daemon that has only its name, until Refresh or Edit reads it.
func NewReference(namespace, name string) Daemon {
	return Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}}
}

// Copy returns a daemon that can be edited without changing d.
func (d Daemon) Copy() Daemon {
	return Daemon{UnitedDaemonSet: d.DeepCopy(), BaseTemplate: d.BaseTemplate.DeepCopy(), poolHistories: d.poolHistories}
}

// List returns every daemon, ordered by namespace and name, without the statuses of listed pools.
func List(ctx context.Context, api client.Reader) ([]Daemon, error) {
	var list apps.UnitedDaemonSetList
	if err := api.List(ctx, &list); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, ErrNoController
	} else if err != nil {
		return nil, err
	}
	all := make([]Daemon, len(list.Items))
	for i := range list.Items {
		all[i].UnitedDaemonSet = &list.Items[i]
		if err := all[i].readBaseTemplate(ctx, api); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (d *Daemon) readBaseTemplate(ctx context.Context, api client.Reader) error {
	if d.BaseTemplate = d.Spec.Template; d.Spec.TargetRef == nil {
		return nil
	}
	var adopted appsv1.DaemonSet
	err := api.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Spec.TargetRef.Name}, &adopted)
	if err == nil {
		d.BaseTemplate = &adopted.Spec.Template
	}
	return client.IgnoreNotFound(err)
}

// Key is the daemon's namespace and name.
func (d Daemon) Key() string { return d.Namespace + "/" + d.Name }

// IsObserved reports whether the status describes the current spec.
func (d Daemon) IsObserved() bool { return d.Status.ObservedGeneration >= d.Generation }

// FindByName returns the one daemon with that name, which may be written NAMESPACE/NAME.
func FindByName(all []Daemon, name string) (Daemon, error) {
	var found []Daemon
	for _, d := range all {
		if d.Name == name || d.Key() == name {
			found = append(found, d)
		}
	}
	switch len(found) {
	case 0:
		return Daemon{}, fmt.Errorf("daemon %q not found\n--daemon must be one of: %s", name, joinKeys(all))
	case 1:
		return found[0], nil
	}
	return Daemon{}, fmt.Errorf("several daemons are named %s\n--daemon must be one of: %s", name, joinKeys(found))
}

func joinKeys(daemons []Daemon) string {
	names := make([]string, len(daemons))
	for i, d := range daemons {
		names[i] = d.Key()
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// Refresh reads the daemon again, without the statuses of listed pools.
func (d *Daemon) Refresh(ctx context.Context, api client.Reader) error {
	latest := &apps.UnitedDaemonSet{}
	if err := api.Get(ctx, client.ObjectKeyFromObject(d.UnitedDaemonSet), latest); err != nil {
		return err
	}
	d.UnitedDaemonSet = latest
	return d.readBaseTemplate(ctx, api)
}

// Edit applies a change to the latest spec. It retries on conflict, because the controller updates the status
// often during a rollout. An edit that changes nothing is not written.
func (d *Daemon) Edit(ctx context.Context, api client.Client, edit func(Daemon) error) error {
	backoff := retry.DefaultRetry
	backoff.Steps = 30
	return retry.RetryOnConflict(backoff, func() error {
		if err := d.Refresh(ctx, api); err != nil {
			return err
		}
		before := d.DeepCopy()
		d.dropObservedApprovalsAndRetries()
		if err := edit(*d); err != nil {
			return err
		}
		before.Status = d.Status // The edit may have read the statuses of listed pools.
		if diff, err := client.MergeFrom(before).Data(d.UnitedDaemonSet); err != nil || string(diff) == "{}" {
			return err
		}
		err := api.Patch(ctx, d.UnitedDaemonSet, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
		if d.Spec.TargetRef == nil {
			d.BaseTemplate = d.Spec.Template
		}
		return err
	})
}
