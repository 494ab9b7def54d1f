package session

import (
	"context"
	"fmt"
	"time"
)

// readTimeout limits read-only work on a host. Changes have no timeout, because a download may take hours.
const readTimeout = 3 * time.Minute

// ReadWithTimeout runs read with a timeout, for a host whose sshd responds while its commands hang.
func ReadWithTimeout(ctx context.Context, read func(context.Context) error) error {
	timeoutCtx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	err := read(timeoutCtx)
	if err != nil && timeoutCtx.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("a read-only command timed out after %s\ncheck for an unresponsive disk or network mount", readTimeout)
	}
	return err
}
