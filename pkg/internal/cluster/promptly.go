package cluster

import (
	"context"
	"fmt"
	"time"
)

// lookLimit is for work that only reads a host. Work that acts has no such limit: a download may take hours.
const lookLimit = 3 * time.Minute

// promptly gives up on a host whose sshd answers while its commands hang.
func promptly(ctx context.Context, look func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	err := look(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("a command that only reads has hung for %s\nlook for a stuck disk or network mount", lookLimit)
	}
	return err
}

// isDone is a step's check, within lookLimit.
func isDone(ctx context.Context, check func(context.Context, *machine) (bool, error), m *machine) (done bool, err error) {
	err = promptly(ctx, func(ctx context.Context) (err error) {
		done, err = check(ctx, m)
		return err
	})
	return done, err
}
