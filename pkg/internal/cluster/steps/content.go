package steps

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// HostContent is what a host's steps render from a spec and an image. Comparing two of them shows which steps a change
// would run, without a connection to the host.
type HostContent struct {
	parts []contentPart
	err   error
}

type contentPart struct {
	step stepid.Name
	text string
}

// AddContent adds the value that a step puts on the host. err is the error from rendering it, if any.
func AddContent[T any](c *HostContent, step *Step, value T, err error) {
	text, marshalErr := json.Marshal(value)
	c.parts = append(c.parts, contentPart{step.Name, string(text)})
	if err := errors.Join(err, marshalErr); c.err == nil && err != nil {
		c.err = fmt.Errorf("%s: %w", step.Name, err)
	}
}

// ChangedSince returns the steps that render something else than they did in old.
func (c *HostContent) ChangedSince(old *HostContent) (changed []stepid.Name, err error) {
	for _, part := range c.parts {
		if !slices.Contains(old.parts, part) {
			changed = append(changed, part.step)
		}
	}
	return changed, errors.Join(old.err, c.err)
}
