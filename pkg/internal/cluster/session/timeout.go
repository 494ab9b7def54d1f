package session

import (
	"context"
	"fmt"
	"time"
)

// readTimeout is for work that only reads a host. Work that acts has no such limit: a download may take hours.
const readTimeout = 3 * time.Minute

// ReadWithTimeout gives up on a host whose sshd answers while its commands hang.
func ReadWithTimeout(ctx context.Context, look func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err := look(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("a command that only reads has hung for %s\nlook for a stuck disk or network mount", readTimeout)
	}
	return err
}
