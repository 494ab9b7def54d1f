package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const lockFile = "/run/yurtadm.lock"

// lock keeps other runs off the cluster until unlock or Close. Two runs that each reach most
// control planes meet on at least one.
func (c *Cluster) lock(ctx context.Context, planes []*machine) error {
	for _, m := range filter(reached(planes), func(m *machine) bool { return !slices.Contains(c.locked, m) }) {
		release, err := host.Hold(ctx, m.conn, lockFile, lockHolder(), func(err error) {
			if other, is := errors.AsType[*host.LockedError](err); is {
				c.ousted.Store(other)
			}
		})
		if locked, ok := errors.AsType[*host.LockedError](err); ok {
			return fmt.Errorf("another run is changing this cluster: %s\nwait for it to end; if it died, its lock is gone within a minute", locked.Holder)
		}
		if err != nil {
			return fmt.Errorf("%s: take the lock: %w", m.Address, err)
		}
		c.locked, c.locks = append(c.locked, m), append(c.locks, release)
	}
	return nil
}

func (c *Cluster) unlock() {
	for _, release := range c.locks {
		release()
	}
	c.locked, c.locks = nil, nil
}

func lockHolder() string {
	who := "somebody"
	if current, err := user.Current(); err == nil {
		who = current.Username
	}
	where, _ := os.Hostname()
	return fmt.Sprintf("%s on %s, process %d, since %s", who, where, os.Getpid(), time.Now().Format(time.RFC3339))
}

// takeControl logs in to the control planes and locks the cluster. It returns those that answer,
// and a record that no other run will change.
func (c *Cluster) takeControl(ctx context.Context) ([]*machine, error) {
	if err := c.needRecord(); err != nil {
		return nil, err
	}
	planes := c.logIn(ctx, controlPlanes(c.record.spec))
	if err := checkQuorum(planes); err != nil {
		return nil, err
	}
	if err := c.lock(ctx, planes); err != nil {
		return nil, err
	}
	c.warnSkipped(planes...)
	// A reinstalled control plane has neither store nor keys.
	planes = filter(reached(planes), func(m *machine) bool { return m.claimed })
	return planes, errors.Join(c.readRecord(ctx), c.needRecord())
}

func checkQuorum(planes []*machine) error {
	if up := len(reached(planes)); up <= len(planes)/2 {
		return &hostProblems{
			fmt.Sprintf("%d of %d control planes can be reached, and a change needs %d. Nothing was changed.", up, len(planes), len(planes)/2+1),
			loginProblems(planes),
		}
	}
	return nil
}
