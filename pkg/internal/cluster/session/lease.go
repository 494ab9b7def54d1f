package session

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// leaseRunAnnotation identifies the run, because two runs may have the same description.
	leaseRunAnnotation = "yurtadm.io/run"
	// leaseSSHAnnotation is "true" if the run also holds the host locks, the lock files on the control planes.
	leaseSSHAnnotation = "yurtadm.io/holds-file-locks"

	leaseDuration       = nodeconfig.LockLeaseDuration
	leaseRenewInterval  = 2 * time.Second
	leaseRequestTimeout = 5 * time.Second
)

var errLeaseTaken = errors.New("another run has held the Lease kube-system/" + nodeconfig.LockLease + " in the meantime")

type leaseOptions struct {
	// withSSH is set if the run holds the host locks. It then also works while the API server or etcd is down.
	withSSH bool
	// hasMajority is set if it holds most of them, so that no other run with SSH can be in progress.
	hasMajority bool
	// replacesEtcd is set for a restore, which loses the Lease with the rest of etcd's data, and then takes it again.
	replacesEtcd bool
}

// lease is the part of the cluster lock that needs no SSH. No clocks are compared: a Lease has expired when it has
// been seen unchanged for leaseDuration.
type lease struct {
	leaseOptions
	api         atomic.Pointer[kube.Client]
	holder, run string
	// stop ends the renewals, and waits for that.
	stop func()

	mu      sync.Mutex
	wasHeld bool
	// seenVersion is the resource version of another run's Lease, which was first seen at seenAt.
	seenVersion string
	seenAt      time.Time
}

// leaseHeldError means that another run has the Lease. If isRenewed is false, that run may have been killed.
type leaseHeldError struct {
	holder    string
	isRenewed bool
}

func (e *leaseHeldError) Error() string { return "the Lease is held by " + e.holder }

// LockWithoutSSH is Lock for a run without SSH. It reads the cluster record again.
func (s *Session) LockWithoutSSH(ctx context.Context) (context.Context, error) {
	if err := s.RequireRecord(); err != nil {
		return nil, err
	}
	locked := s.lock.newContext(ctx)
	if err := s.lockLeaseAndReadRecord(ctx, leaseOptions{}); err != nil {
		return nil, err
	}
	return locked, s.lock.lost()
}

// LockLeaseForRestore adds the Lease to the host locks, if the control planes of a spec still have the cluster.
func (s *Session) LockLeaseForRestore(ctx context.Context, spec *clusterfile.Cluster, controlPlanes []*Host) error {
	kubeconfig, err := s.readAdminKubeconfig(ctx, spec, s.FilterInstalledControlPlanes(controlPlanes))
	if err != nil {
		return nil //nolint:nilerr // There is no API server for another run to use.
	}
	api, err := kube.NewClient(kubeconfig, s.dialAPI)
	if err == nil {
		_, err = s.acquireLease(ctx, api, leaseOptions{withSSH: true, hasMajority: true, replacesEtcd: true})
	}
	return err
}

func (s *Session) lockLeaseAndReadRecord(ctx context.Context, options leaseOptions) error {
	if acquired, err := s.acquireLease(ctx, s.API, options); !acquired {
		return err
	}
	// Another run may have changed the record since it was read.
	return cmp.Or(s.ReadRecord(ctx), s.RequireRecord())
}

func (l *lock) currentLease() *lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lease
}

// useAPI makes the renewals use a new client, which knows the control planes that have joined.
func (l *lock) useAPI(api *kube.Client) {
	if current := l.currentLease(); current != nil {
		current.api.Store(api)
	}
}

// acquireLease reports whether it has newly taken the Lease. A run with SSH may be about to repair the API server, so it
// continues without the Lease, and takes it once it can.
func (s *Session) acquireLease(ctx context.Context, api *kube.Client, options leaseOptions) (acquired bool, _ error) {
	if s.lock.currentLease() != nil {
		return false, nil
	}
	l := &lease{leaseOptions: options, holder: s.lock.holder, run: rand.Text()}
	l.api.Store(api)
	err := l.acquire(ctx, s.Out)
	if held, isHeld := errors.AsType[*leaseHeldError](err); isHeld {
		return false, NewLockedError(held.holder)
	} else if err != nil && (!options.withSSH || ctx.Err() != nil) {
		return false, fmt.Errorf("acquire the Lease kube-system/%s: %w", nodeconfig.LockLease, err)
	}
	l.keepRenewing(ctx, func(err error) { _ = s.lock.markLost(ui.ClusterTarget, err) })
	s.lock.mu.Lock()
	defer s.lock.mu.Unlock()
	s.lock.lease = l
	return err == nil, nil
}

// acquire waits for a Lease that is not being renewed to expire.
func (l *lease) acquire(ctx context.Context, out *ui.Progress) error {
	startWaiting := sync.OnceValue(func() *ui.Task { return out.StartTask(ui.ClusterTarget, stepid.WaitLock.Named("wait for lock")) })
	hasWaited := false
	err := await.Until(ctx, "the lock", 3*leaseDuration, func(ctx context.Context) error {
		err := l.renew(ctx)
		if held, isHeld := errors.AsType[*leaseHeldError](err); isHeld && !held.isRenewed {
			startWaiting()
			hasWaited = true
		} else if err != nil && !kube.IsConflictOrAlreadyExists(err) {
			return await.Permanent(err)
		}
		return err
	})
	if hasWaited {
		startWaiting().End()
	}
	return err
}

// keepRenewing continues through outages. The run has lost the Lease only if another run has taken it.
func (l *lease) keepRenewing(ctx context.Context, onLost func(error)) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewals sync.WaitGroup
	l.stop = func() { cancel(); renewals.Wait() }
	renewals.Go(func() {
		for ticks := time.Tick(leaseRenewInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			if err := l.renew(ctx); l.isLost(err) {
				onLost(err)
				return
			}
		}
	})
}

// isLost is never true for a restore, which must not stop halfway.
func (l *lease) isLost(err error) bool {
	held, isHeld := errors.AsType[*leaseHeldError](err)
	return !l.replacesEtcd && (errors.Is(err, errLeaseTaken) || isHeld && held.isRenewed)
}

// renew makes one attempt to take or to renew the Lease.
func (l *lease) renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, leaseRequestTimeout)
	defer cancel()
	api, current := l.api.Load(), &coordinationv1.Lease{ObjectMeta: render.KubeSystemMeta(nodeconfig.LockLease)}
	err := api.Get(ctx, client.ObjectKeyFromObject(current), current)
	exists := err == nil
	switch {
	case client.IgnoreNotFound(err) != nil:
		return err
	case current.Annotations[leaseRunAnnotation] == l.run:
	case l.wasHeld && !l.replacesEtcd:
		return errLeaseTaken
	case exists:
		if err := l.checkExpired(current); err != nil {
			return err
		}
	}
	current.Annotations = map[string]string{leaseRunAnnotation: l.run, leaseSSHAnnotation: strconv.FormatBool(l.withSSH)}
	current.Spec = coordinationv1.LeaseSpec{HolderIdentity: &l.holder, LeaseDurationSeconds: new(int32(leaseDuration / time.Second)), RenewTime: new(metav1.NowMicro())}
	if exists {
		err = api.Update(ctx, current)
	} else {
		err = api.Create(ctx, current)
	}
	l.wasHeld = l.wasHeld || err == nil
	return err
}

// checkExpired returns nil if another run's Lease may be taken over.
func (l *lease) checkExpired(other *coordinationv1.Lease) error {
	if l.hasMajority && other.Annotations[leaseSSHAnnotation] == "true" {
		return nil // That run has lost its host locks.
	}
	held := &leaseHeldError{holder: ptr.Deref(other.Spec.HolderIdentity, "unknown")}
	if other.ResourceVersion != l.seenVersion {
		held.isRenewed = l.seenVersion != ""
		l.seenVersion, l.seenAt = other.ResourceVersion, time.Now()
	}
	if time.Since(l.seenAt) < leaseDuration {
		return held
	}
	return nil
}

// checkLease is the Lease's part of CheckLock.
func (s *Session) checkLease(ctx context.Context) error {
	l := s.lock.currentLease()
	if l == nil {
		return nil
	}
	switch err := l.renew(ctx); {
	case l.isLost(err):
		return s.lock.markLost(ui.ClusterTarget, err)
	case err != nil && !l.withSSH && ctx.Err() == nil: // Otherwise CheckLock returns why the context has ended.
		return fmt.Errorf("renew the Lease kube-system/%s: %w", nodeconfig.LockLease, err)
	}
	return nil
}

func (s *Session) releaseLease() {
	s.lock.mu.Lock()
	l := s.lock.lease
	s.lock.lease = nil
	s.lock.mu.Unlock()
	if l == nil {
		return
	}
	l.stop()
	ctx, cancel := context.WithTimeout(context.Background(), leaseRequestTimeout)
	defer cancel()
	// A renewal that stop has interrupted may still have been stored. If the Lease cannot be deleted, it expires.
	api, current := l.api.Load(), &coordinationv1.Lease{ObjectMeta: render.KubeSystemMeta(nodeconfig.LockLease)}
	if api.Get(ctx, client.ObjectKeyFromObject(current), current) == nil && current.Annotations[leaseRunAnnotation] == l.run {
		_ = api.Delete(ctx, current, client.Preconditions{ResourceVersion: &current.ResourceVersion})
	}
}
