package launch

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// Commands returns those steps of New's plan that are commands.
func Commands(ctx context.Context, img *image.Image, blobs image.Blobs, arch string, overrides Overrides) ([]Step, error) {
	w, err := open(ctx, img, blobs, arch, overrides)
	if err != nil {
		return nil, err
	}
	_, commands := overrides.choose(img)
	return w.commands(commands), nil
}

// commands returns a step for each command. Its name follows from its text, and from how often that
// was listed before, so it stays when other commands come and go. No application's name has a slash.
func (w *workspace) commands(list []string) []Step {
	var steps []Step
	for i, command := range list {
		earlier := slices.DeleteFunc(slices.Clone(list[:i]), func(other string) bool { return other != command })
		step := w.command(fmt.Sprintf("command/%x/%d", sha256.Sum256([]byte(command)), len(earlier)+1), image.WorkDir, w.env, command)
		step.Position = i + 1
		steps = append(steps, step)
	}
	return steps
}

// String names the step for users. It leaves out a command's text and digest, as that may hold a password.
func (s Step) String() string {
	if s.Position > 0 {
		return fmt.Sprint("command ", s.Position)
	}
	return "application " + s.Name
}
