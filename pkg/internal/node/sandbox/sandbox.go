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
	reconcileInterval = 5 * time.Second
	// gracePeriod is Kubernetes' default terminationGracePeriodSeconds.
	gracePeriod = 30 * time.Second
)

// Reconciler considers only sandboxes whose address is from our IPAM plugin, so it never stops a pod on
// the host network or on another pod network.
type Reconciler struct {
	// CNIConfig is the file to read the podCIDR from. Until it has the new podCIDR, a new sandbox would
	// get an old address again.
	CNIConfig string
	// IPAMDir has the addresses that are allocated to sandboxes.
	IPAMDir string
	// Socket returns the container runtime's socket.
	Socket func() string
	Log    *slog.Logger

	// stopped prevents stopping a sandbox repeatedly if its address is never released.
	stopped map[string]bool
}

// Run reconciles until ctx is done. It calls the runtime only while an address is outside the podCIDR.
func (r *Reconciler) Run(ctx context.Context) {
	var lastLogged string
	for ticks := time.Tick(reconcileInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		switch err := r.reconcile(ctx); {
		case err == nil || ctx.Err() != nil:
			lastLogged = ""
		case err.Error() != lastLogged:
			lastLogged = err.Error()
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
	stale, err := ipam.ListAllocatedOutside(r.IPAMDir, podCIDR)
	if err != nil {
		return err
	}
	maps.DeleteFunc(stale, func(id string, _ netip.Addr) bool { return r.stopped[id] })
	if len(stale) == 0 {
		return nil
	}
	runtime := cri.New(r.Socket())
	sandboxes, err := runtime.ListSandboxes(ctx)
	if err != nil {
		return err
	}
	sandboxes = slices.DeleteFunc(sandboxes, func(s cri.Sandbox) bool { return !stale[s.ID].IsValid() })

	errs := make([]error, len(sandboxes))
	var wg sync.WaitGroup
	for i, s := range sandboxes {
		wg.Go(func() { errs[i] = r.stop(ctx, runtime, s, stale[s.ID], podCIDR) })
	}
	wg.Wait()

	if r.stopped == nil {
		r.stopped = map[string]bool{}
	}
	for i, s := range sandboxes {
		r.stopped[s.ID] = errs[i] == nil
	}
	return errors.Join(errs...)
}

func (r *Reconciler) stop(ctx context.Context, runtime cri.Runtime, s cri.Sandbox, address netip.Addr, podCIDR netip.Prefix) error {
	// If this fails, stopping the sandbox kills the containers.
	containersErr := runtime.StopContainers(ctx, s.ID, gracePeriod)
	if err := runtime.StopSandbox(ctx, s.ID); err != nil {
		return fmt.Errorf("pod %s: %w", s.Pod, errors.Join(containersErr, err))
	}
	r.Log.Info("stopped a pod sandbox because its address is outside the node's podCIDR", "pod", s.Pod, "address", address, "podCIDR", podCIDR)
	return nil
}
