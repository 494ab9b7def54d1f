package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/delegate"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// idleTimeout is how long the cluster is watched after a browser's last request.
	idleTimeout = time.Minute
	// probeInterval is also the longest time between two snapshots, and the delay after a failure.
	probeInterval = 5 * time.Second
	// minSnapshotGap is the least time between two snapshots.
	minSnapshotGap = 250 * time.Millisecond
	// The checks of yurtadm status run once in each checkInterval, and after minCheckGap if a rollout has started.
	checkInterval = time.Minute
	minCheckGap   = 5 * time.Second
)

var (
	errIdle          = errors.New("no browser shows the dashboard")
	errServerChanged = errors.New("another control plane has taken over")
)

// monitor publishes snapshots of the cluster while browsers ask for them, and sends no request at other times.
type monitor struct {
	cluster *session.Session
	options Options
	// These are raised by a browser's request, by anything that needs a new snapshot, and when a check is due.
	requested, changed, checkDue signal
	lastCheck                    atomic.Pointer[check]

	mu          sync.Mutex
	lastRequest time.Time
	version     int64
	// latest is nil while the monitor is idle. published is closed when it is replaced.
	latest    *snapshot
	published chan struct{}
}

// check is a result of yurtadm status. It has no time until there is one.
type check struct {
	status.Status
	time time.Time
	// err is why a later check could not run.
	err error
}

// signal wakes a goroutine once, however often it is raised in the meantime.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await returns false if ctx is done.
func (s signal) await(ctx context.Context) bool {
	select {
	case <-ctx.Done():
	case <-s:
	}
	return ctx.Err() == nil
}

// sleep returns early if ctx is done or wake, which may be nil, is raised. It reports whether ctx is still active.
func sleep(ctx context.Context, duration time.Duration, wake signal) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}

func newMonitor(cluster *session.Session, options Options) *monitor {
	return &monitor{
		cluster: cluster, options: options, published: make(chan struct{}),
		requested: newSignal(), changed: newSignal(), checkDue: newSignal(),
	}
}

// noSnapshotShown makes await return the latest snapshot of the cluster.
const noSnapshotShown = 0

// await returns the first snapshot of another version than the one shown, or nil if ctx is done before.
func (m *monitor) await(ctx context.Context, shown int64) *snapshot {
	for {
		m.mu.Lock()
		latest, published := m.latest, m.published
		m.lastRequest = time.Now()
		m.mu.Unlock()
		if m.requested.raise(); latest != nil && latest.version != shown {
			return latest
		}
		select {
		case <-ctx.Done():
			return nil
		case <-published:
		case <-time.After(probeInterval): // The first snapshot can take longer than idleTimeout.
		}
	}
}

func (m *monitor) publish(next *snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.version++; next != nil {
		next.version = m.version
	}
	close(m.published)
	m.latest, m.published = next, make(chan struct{})
}

// publishFailure keeps the data of the latest snapshot, because users often look at it during an outage.
func (m *monitor) publishFailure(err error) {
	m.mu.Lock()
	stale := *cmp.Or(m.latest, &snapshot{})
	m.mu.Unlock()
	stale.Err = err
	m.publish(&stale)
}

func (m *monitor) isIdle() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.lastRequest) > idleTimeout
}

func (m *monitor) run(ctx context.Context) {
	for m.requested.await(ctx) {
		m.lastCheck.Store(&check{})
		for !m.isIdle() && ctx.Err() == nil {
			if err := m.follow(ctx); !errors.Is(err, errIdle) && !errors.Is(err, errServerChanged) {
				m.publishFailure(err)
				sleep(ctx, probeInterval, nil)
			}
		}
		m.publish(nil)
	}
}

// follow publishes a snapshot after each change. It returns why it has stopped.
func (m *monitor) follow(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop(nil)

	running.Go(func() { stop(m.probe(ctx)) })
	user, err := identify(ctx, m.cluster, m.options)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	watched, err := newCache(ctx, m.cluster.API, m.changed.raise, stop)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	running.Go(func() { stop(watched.Start(ctx)) })
	watched.WaitForCacheSync(ctx)

	var lastCheckDue time.Time
	for checkedGenerations := int64(0); ctx.Err() == nil; {
		started := time.Now()
		objects, err := readObjects(ctx, watched)
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		m.publish(newSnapshot(objects, m.lastCheck.Load(), user, started))
		// A rollout also changes the pools' images, which only a check reads.
		if generations := sumGenerations(objects); generations != checkedGenerations || time.Since(lastCheckDue) > checkInterval {
			checkedGenerations, lastCheckDue = generations, started
			m.checkDue.raise()
		}
		sleep(ctx, max(minSnapshotGap, time.Since(started)), nil)
		sleep(ctx, probeInterval, m.changed)
	}
	return context.Cause(ctx)
}

func sumGenerations(objects status.Objects) (sum int64) {
	for _, d := range objects.Daemons {
		sum += d.Generation
	}
	for _, application := range objects.Applications {
		sum += application.Generation
	}
	return sum
}

// probe returns when the watches must end. They do not report a lost connection, and outlive the user's credential.
func (m *monitor) probe(ctx context.Context) error {
	for server := ""; sleep(ctx, probeInterval, nil); {
		if m.isIdle() {
			return errIdle
		}
		limited, cancel := context.WithTimeout(ctx, 2*probeInterval)
		err := m.cluster.API.List(limited, &corev1.NodeList{}, client.Limit(1))
		if cancel(); err != nil {
			return fmt.Errorf("read from the API server: %w", err)
		}
		current := cmp.Or(m.cluster.API.Server(), server)
		if server != "" && current != server {
			return errServerChanged
		}
		server = current
	}
	return nil
}

// runStatusChecks outlives each call of follow, because the session does not repeat an SSH login that was interrupted.
func (m *monitor) runStatusChecks(ctx context.Context) {
	for m.checkDue.await(ctx) {
		if result, err := m.check(ctx); err != nil {
			last := m.lastCheck.Load()
			m.lastCheck.Store(&check{Status: last.Status, time: last.time, err: err})
		} else {
			m.lastCheck.Store(&check{Status: *result, time: time.Now()})
		}
		m.changed.raise()
		sleep(ctx, minCheckGap, nil)
	}
}

// check fails if the cluster record cannot be read, as after a newer yurtadm has written it.
func (m *monitor) check(ctx context.Context) (*status.Status, error) {
	if !m.cluster.HasOnlyKubeconfig() { // The SSH logins are kept, because they may have needed a password.
		m.cluster.Reinspect(ctx)
		return delegate.RecheckStatus(ctx, m.cluster), nil
	}
	// A session tries the management API only once.
	s, err := m.cluster.Fork(ctx, ui.NewProgress(io.Discard, ui.Options{}))
	defer func() { _ = s.Close(nil) }()
	if err != nil {
		return nil, err
	}
	return delegate.RecheckStatus(ctx, s), nil
}
