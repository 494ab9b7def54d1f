package application

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/helm"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rollout"
)

const (
	// installerAccount is the ServiceAccount that the controller impersonates for all it does in an application's namespace.
	installerAccount = "installer"
	// maxOperations limits the controller's memory. An operation is one Helm install, upgrade or uninstall, and also
	// counts while it waits for a hook.
	maxOperations = 8
	// outageTolerance is how long an operation is repeated while the API server is unavailable.
	outageTolerance = 5 * time.Minute
)

var errNotRendered = errors.New("the chart cannot be rendered with this pool's values")

// installer runs Helm in the background, because a hook may take minutes.
type installer struct {
	// api has the permissions of installerAccount, and apiReader those of the controller.
	api       *kube.Client
	apiReader client.Reader
	discovery discovery.ServerVersionInterface
	slots     *semaphore.Weighted
	requeue   func(releaseKey)

	mu sync.Mutex
	// operations has the last one of each release.
	operations map[releaseKey]*operation
	// running counts those without a result. waiting are the releases that canStartNow has refused, in that order.
	running int
	waiting []releaseKey
}

type operation struct {
	id operationID
	// result is nil while it runs.
	result *rollout.HelmResult
}

type operationID struct {
	v1alpha1.HelmOperation
	startedAt int64
}

func idOf(installed v1alpha1.InstalledRelease) operationID {
	return operationID{installed.HelmOperation, installed.StartedAt.Unix()}
}

func newInstaller(config *rest.Config, apiReader client.Reader) (*installer, error) {
	config = rest.CopyConfig(config)
	config.Impersonate.UserName = serviceaccount.MakeUsername(poolapps.Namespace, installerAccount)
	api, err := kube.NewClientForConfig(config)
	if err != nil {
		return nil, err
	}
	version, err := discovery.NewDiscoveryClientForConfig(api.RESTConfig())
	return &installer{api: api, apiReader: apiReader, discovery: version, slots: semaphore.NewWeighted(maxOperations), operations: map[releaseKey]*operation{}}, err
}

// resultOf returns nil unless this process has finished the operation.
func (i *installer) resultOf(k releaseKey, installed v1alpha1.InstalledRelease) *rollout.HelmResult {
	i.mu.Lock()
	defer i.mu.Unlock()
	if last := i.operations[k]; last != nil && last.id == idOf(installed) {
		return last.result
	}
	return nil
}

func (i *installer) forget(k releaseKey) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if last := i.operations[k]; last != nil && last.result != nil {
		delete(i.operations, k)
	}
}

// canStartNow reports whether an operation would start now. One that had to queue would run even after its rollout has
// failed or was paused.
func (i *installer) canStartNow(k releaseKey) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.running >= maxOperations && !slices.Contains(i.waiting, k) {
		i.waiting = append(i.waiting, k)
	}
	return i.running < maxOperations
}

// finish records a result, and requeues the release and the next one that waits.
func (i *installer) finish(k releaseKey, ended *operation, result *rollout.HelmResult) {
	i.mu.Lock()
	defer i.mu.Unlock()
	ended.result = result
	i.running--
	i.requeue(k)
	if len(i.waiting) > 0 {
		i.requeue(i.waiting[0])
		i.waiting = i.waiting[1:]
	}
}

// start starts an operation, unless it has been started or another one of that release is running.
func (i *installer) start(ctx context.Context, o *observed, installed v1alpha1.InstalledRelease) error {
	next := &operation{id: idOf(installed)}
	i.mu.Lock()
	last := i.operations[o.key]
	isBusyOrDone := last != nil && (last.result == nil || last.id == next.id)
	i.mu.Unlock()
	if isBusyOrDone {
		return nil
	}
	// A status from a cache that is out of date must not repeat an earlier operation.
	var stored v1alpha1.PoolRelease
	if err := i.apiReader.Get(ctx, client.ObjectKeyFromObject(o.release), &stored); err != nil || idOf(stored.Status.Installed) != next.id || stored.Status.Installed.EndedAt != nil {
		return client.IgnoreNotFound(err)
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.operations[o.key] = next
	i.running++
	i.waiting = slices.DeleteFunc(i.waiting, func(k releaseKey) bool { return k == o.key })
	go func() {
		workloads, err := i.runWithRetries(ctx, o, installed.HelmOperation)
		if ctx.Err() != nil {
			return // The next leader continues.
		}
		result := &rollout.HelmResult{Workloads: workloads}
		if err != nil {
			result.Error = poolapps.HideValues(err.Error(), o.values)
		}
		log.FromContext(ctx).Info("Helm has finished", "revision", installed.Revision, "error", result.Error)
		i.finish(o.key, next, result)
	}()
	return nil
}

func (i *installer) runWithRetries(ctx context.Context, o *observed, operation v1alpha1.HelmOperation) ([]v1alpha1.WorkloadVersion, error) {
	if err := i.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer i.slots.Release(1)
	var firstOutage time.Time
	return backoff.Retry(ctx, func() ([]v1alpha1.WorkloadVersion, error) {
		workloads, err := i.run(ctx, o, operation)
		if isAPIServerOutage(err) && firstOutage.IsZero() {
			firstOutage = time.Now()
		}
		if err != nil && (!isAPIServerOutage(err) || time.Since(firstOutage) > outageTolerance) {
			err = backoff.Permanent(err)
		}
		return workloads, err
	}, backoff.WithMaxElapsedTime(0))
}

// isAPIServerOutage reports whether an error means that the API server is unavailable, and so says nothing about the chart.
func isAPIServerOutage(err error) bool {
	_, unreachable := errors.AsType[*url.Error](err)
	return unreachable || apierrors.IsServiceUnavailable(err) || apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) || apierrors.IsTooManyRequests(err)
}

func (i *installer) run(ctx context.Context, o *observed, operation v1alpha1.HelmOperation) ([]v1alpha1.WorkloadVersion, error) {
	if operation.Revision == v1alpha1.NoRevision {
		if namespace, err := i.readOwnNamespace(ctx, o.key); namespace == nil {
			return nil, err
		}
		if err := i.orphanClaims(ctx, o.namespace); err != nil {
			return nil, err
		}
		return nil, helm.Uninstall(ctx, i.api, o.namespace, o.key.application)
	}
	if o.input.InvalidReason != "" { // The pool's values are unknown.
		return nil, errors.New(o.input.InvalidReason)
	}
	step, err := i.render(ctx, o, operation.Revision)
	if err != nil {
		return nil, err
	}
	step.InputsDigest = fmt.Sprintf("revision %s, values %s, attempt %d", operation.Revision, operation.Values, operation.Attempt+1)
	if err := helm.Install(ctx, i.api, step, nil); err != nil {
		return nil, err
	}
	live, err := readWorkloads(ctx, i.api, o.namespace)
	if err != nil {
		return nil, err
	}
	return live.ofRelease(o.key.application), nil
}

// render returns the step that installs a revision, once its namespace exists.
func (i *installer) render(ctx context.Context, o *observed, revision string) (launch.Step, error) {
	chart, err := poolapps.ReadChart(ctx, i.apiReader, o.key.application, revision)
	if err != nil {
		return launch.Step{}, err
	}
	version, err := i.discovery.ServerVersion()
	if err != nil {
		return launch.Step{}, err
	}
	step, err := chart.Render(o.pool, o.values, version.GitVersion)
	if err != nil {
		return step, fmt.Errorf("%w: %s", errNotRendered, poolapps.HideValues(err.Error(), o.values))
	}
	return step, i.ensureNamespace(ctx, o.key, o.pool.Site)
}
