package launch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Commands returns only those steps of New's plan that run the image's shell commands (CMD and CMDS). It omits the
// steps that install applications.
func Commands(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, overrides Overrides) ([]Step, error) {
	w, err := newWorkspace(ctx, img, blobs, arch, overrides)
	if err != nil {
		return nil, err
	}
	_, commands := overrides.selectLaunch(img)
	return w.commandSteps(commands), nil
}

// commandSteps returns a step for each command. A step's name is derived from the command's text and its
// occurrence number, so it does not change when other commands are added or removed. It cannot conflict with an
// application's name, which has no slash.
func (w *workspace) commandSteps(list []string) []Step {
	var steps []Step
	for i, command := range list {
		earlier := slices.DeleteFunc(slices.Clone(list[:i]), func(other string) bool { return other != command })
		step := w.scriptStep(fmt.Sprintf("command/%x/%d", sha256.Sum256([]byte(command)), len(earlier)+1), image.WorkDir, w.env, command)
		step.CommandNumber = i + 1
		steps = append(steps, step)
	}
	return steps
}

// String names the step for users. It omits a command's text and digest, because the text may contain a password.
func (s Step) String() string {
	if s.CommandNumber > 0 {
		return fmt.Sprint("command ", s.CommandNumber)
	}
	return "application " + s.Name
}
