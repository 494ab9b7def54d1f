package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// CheckReboot returns an error if etcd would lose quorum while the member with that name is down. force accepts that in
// a healthy cluster of one or two members, where it cannot be avoided.
func (h Health) CheckReboot(name string, force bool) error {
	voters := h.voters()
	i := slices.IndexFunc(voters, func(m Member) bool { return m.Name == name })
	if i < 0 {
		return h.CheckQuorum()
	}
	if err := h.CheckStop(voters[i].ID); err != nil || force || len(voters) > 2 {
		return err
	}
	return fmt.Errorf("etcd would lose quorum while %s reboots, because it has fewer than three members\n"+
		"add --force to accept that the API and remote access are down until that host has booted", name)
}

// ReserveReboot takes the maintenance lock and checks that a member's host may reboot, through the member on h. If this
// process ends first, the lock expires after two minutes.
func ReserveReboot(ctx context.Context, h host.Host, name string, force bool) (release func(), err error) {
	release, err = TryLock(ctx, h)
	if errors.Is(err, ErrLocked) {
		return nil, errors.New("a control plane is rebooting or doing maintenance\ntry again in a few minutes")
	} else if err != nil {
		return nil, fmt.Errorf("take the maintenance lock in etcd: %w", err)
	}
	health, err := GetHealth(ctx, h)
	if err == nil {
		err = health.CheckReboot(name, force)
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}
