// Package sandbox stops the pod sandboxes whose addresses are outside the node's podCIDR, so that
// the kubelet creates new ones. A Node that is deleted and created again may get another podCIDR,
// and the kubelet does not notice.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cni"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/ipam"
)

const (
	period = 5 * time.Second
	// grace is Kubernetes' default terminationGracePeriodSeconds.
	grace = 30 * time.Second
)

// Reconciler looks only at sandboxes that have their address from our IPAM plugin, so it never
// stops a pod on the host's network or on another pod network.
type Reconciler struct {
	// CNIConfig is the file that gives the podCIDR. Until that has the new one, a new sandbox would
	// get an old address again.
	CNIConfig string
	// IPAMDir has the addresses that sandboxes hold.
	IPAMDir string
	// Socket returns the container runtime's socket.
	Socket func() string
	Log    *slog.Logger

	// stopped keeps a sandbox whose address is never released from being stopped over and over.
	stopped map[string]bool
}

// Run reconciles until ctx ends. It calls the runtime only while an address is outside the podCIDR.
func (r *Reconciler) Run(ctx context.Context) {
	var last string
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		switch err := r.reconcile(ctx); {
		case err == nil || ctx.Err() != nil:
			last = ""
		case err.Error() != last:
			last = err.Error()
			r.Log.Error("cannot restart the pods that are outside the node's podCIDR", "cause", err)
		}
	}
}

func (r *Reconciler) reconcile(ctx context.Context) error {
	podCIDR, err := cni.ReadSubnet(r.CNIConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	stale, err := ipam.HeldOutside(r.IPAMDir, podCIDR)
	if err != nil {
		return err
	}
	maps.DeleteFunc(stale, func(id string, _ netip.Addr) bool { return r.stopped[id] })
	if len(stale) == 0 {
		return nil
	}
	runtime := cri.New(r.Socket())
	sandboxes, err := runtime.Sandboxes(ctx)
	if err != nil {
		return err
	}
	sandboxes = slices.DeleteFunc(sandboxes, func(s cri.Sandbox) bool { return !stale[s.ID].IsValid() })

	failures := make([]error, len(sandboxes))
	var stopping sync.WaitGroup
	for i, s := range sandboxes {
		stopping.Go(func() { failures[i] = r.stop(ctx, runtime, s, stale[s.ID], podCIDR) })
	}
	stopping.Wait()

	if r.stopped == nil {
		r.stopped = map[string]bool{}
	}
	for i, s := range sandboxes {
		r.stopped[s.ID] = failures[i] == nil
	}
	return errors.Join(failures...)
}

func (r *Reconciler) stop(ctx context.Context, runtime cri.Runtime, s cri.Sandbox, address netip.Addr, podCIDR netip.Prefix) error {
	// If this fails, stopping the sandbox kills the containers.
	graceful := runtime.StopContainers(ctx, s.ID, grace)
	if err := runtime.StopSandbox(ctx, s.ID); err != nil {
		return fmt.Errorf("pod %s: %w", s.Pod, errors.Join(graceful, err))
	}
	r.Log.Info("stopped a pod's sandbox, as its address is outside the node's podCIDR", "pod", s.Pod, "address", address, "podCIDR", podCIDR)
	return nil
}
