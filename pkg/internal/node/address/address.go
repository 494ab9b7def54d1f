// Package address moves a node to a new IP address when its host has lost the old one, as with DHCP.
package address

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	stateFile    = nodeconfig.StateDir + "/address.json"
	stateVersion = 1

	checkPeriod = 2 * time.Second
	// settleTime is how long a new address must last before it is used. After changesUntilFlapping changes within flapWindow it
	// is flapSettleTime, because each change restarts the kubelet and needs a new certificate.
	settleTime           = 5 * time.Second
	flapSettleTime       = time.Minute
	changesUntilFlapping = 3
	flapWindow           = 10 * time.Minute
	// reportAfter keeps a slow DHCP server at boot from being reported.
	reportAfter = time.Minute
)

type savedState struct {
	Location location `json:"location"`
	// Changing is set from before the first file is written until the units were restarted.
	Changing bool `json:"changing,omitempty"`
}

// Watcher keeps the node's address equal to one that the host has. It does nothing on a control plane, whose
// address is also in etcd and in certificates.
type Watcher struct {
	// Root is the directory that is used as /. SettingsFile and PodNetworkStateDir are complete paths.
	Root, SettingsFile, PodNetworkStateDir string
	// SettingsLock is held by everything in this process that edits SettingsFile.
	SettingsLock sync.Locker
	// List returns the IP addresses on the host's network interfaces.
	List func() ([]AssignedAddress, error)
	// Restart reloads systemd, and restarts the given units if they are running.
	Restart func(ctx context.Context, units []string) error
	Log     *slog.Logger

	state savedState
	// published is the address last written for the pod network. candidate would replace the lost address.
	published, candidate      netip.Addr
	lostSince, candidateSince time.Time
	changes                   []time.Time
	current                   atomic.Pointer[AssignedAddress]
	problem                   atomic.Pointer[condition.Problem]
}

// Current returns the node's address. It is the zero value while the host does not have it.
func (f *Watcher) Current() AssignedAddress { return *cmp.Or(f.current.Load(), &AssignedAddress{}) }

// Problem returns the reason why the node has no usable address, if any.
func (f *Watcher) Problem() condition.Problem {
	return *cmp.Or(f.problem.Load(), &condition.Problem{})
}

// Run follows the host's addresses until ctx ends.
func (f *Watcher) Run(ctx context.Context) {
	f.load()
	var last string
	for ticks := time.Tick(checkPeriod); ; {
		switch err := f.check(ctx, time.Now()); {
		case err == nil:
			last = ""
		case err.Error() != last:
			last = err.Error()
			f.Log.Error("cannot update the node's address", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (f *Watcher) load() {
	var err error
	if f.state, err = durable.Load[savedState](f.path(stateFile), stateVersion); err != nil {
		f.Log.Warn("cannot read which interface had the node's address", "cause", err)
	}
}

func (f *Watcher) save(state savedState) error {
	if reflect.DeepEqual(state, f.state) {
		return nil
	}
	err := durable.Save(f.path(stateFile), 0o644, stateVersion, state)
	if err == nil {
		f.state = state
	}
	return err
}

func (f *Watcher) check(ctx context.Context, now time.Time) (err error) {
	config, err := f.readSettings()
	if err != nil || config.ServesImageStore || !config.Address.Is4() { // ServesImageStore is set on control planes.
		return err
	}
	all, err := f.List()
	if err != nil {
		return fmt.Errorf("list the host's addresses: %w", err)
	}
	if i := slices.IndexFunc(all, func(a AssignedAddress) bool { return a.Prefix.Addr() == config.Address }); i >= 0 {
		f.current.Store(&all[i])
		f.lostSince, f.candidate = time.Time{}, netip.Addr{}
		err = f.useAddress(ctx, config, locationOf(all[i], all))
		f.setProblem(nodeconfig.AddressChangeFailed, err, f.state.Changing)
		return err
	}

	f.current.Store(nil)
	if f.lostSince.IsZero() {
		f.lostSince = now
	}
	if candidate := f.state.Location.chooseReplacement(config.Address, all); candidate != f.candidate {
		f.candidate, f.candidateSince = candidate, now
	}
	switch {
	case !f.candidate.IsValid() && now.Sub(f.lostSince) >= reportAfter:
		err = fmt.Errorf("the host has lost %s, and has no other usable address on %s", config.Address, cmp.Or(f.state.Location.Interface, "its subnet"))
		f.setProblem(nodeconfig.AddressLost, err, true)
		return err
	case !f.candidate.IsValid() || now.Sub(f.candidateSince) < f.settleTime(now):
		return nil
	}
	if err = f.save(savedState{Location: f.state.Location, Changing: true}); err == nil {
		err = f.writeSettings(f.candidate)
	}
	if f.setProblem(nodeconfig.AddressChangeFailed, err, true); err != nil {
		return err
	}
	f.Log.Warn("the host has lost the node's address, so the node uses a new one", "old", config.Address, "new", f.candidate)
	f.changes = append(f.changes, now)
	return f.check(ctx, now)
}

func (f *Watcher) setProblem(reason string, err error, report bool) {
	if err == nil || !report {
		f.problem.Store(nil)
		return
	}
	f.problem.Store(&condition.Problem{Reason: reason, Cause: err.Error()})
}

func (f *Watcher) settleTime(now time.Time) time.Duration {
	f.changes = slices.DeleteFunc(f.changes, func(at time.Time) bool { return now.Sub(at) > flapWindow })
	if len(f.changes) >= changesUntilFlapping {
		return flapSettleTime
	}
	return settleTime
}

// useAddress finishes a change, also one that a crash interrupted, and remembers where the address is.
func (f *Watcher) useAddress(ctx context.Context, config nodeconfig.Config, at location) error {
	if f.published != config.Address {
		if err := network.WriteHostAddress(f.PodNetworkStateDir, config.Address); err != nil {
			return err
		}
		f.published = config.Address
	}
	if f.state.Changing {
		if err := f.writeUnitFiles(config); err != nil {
			return err
		}
		if _, err := durable.Write(f.path(kubeProxyRestartPendingFile), 0o644, nil); err != nil {
			return err
		}
		if err := f.Restart(ctx, []string{systemd.Kubelet, systemd.KonnectivityAgent}); err != nil {
			return err
		}
	}
	return f.save(savedState{Location: at})
}
