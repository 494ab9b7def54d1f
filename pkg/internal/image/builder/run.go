package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// runCommand runs a RUN instruction on this machine in a copy of the workspace, which is the files under
// image.WorkDir. The result becomes the new workspace.
func (b *build) runCommand(ctx context.Context, l expandedInstruction) error {
	if !b.opts.AllowRun {
		return errors.New("RUN runs on this machine, as your user and without a sandbox: review the command, then pass --allow-run")
	}
	dir, err := newTempDir()
	if err != nil {
		return err
	}
	defer dir.Close()
	before := image.FilesUnder(b.files[l.arch], image.WorkDir)
	for _, file := range before {
		err := dir.create(strings.TrimPrefix(file.Path, image.WorkDir+"/"), file.Mode, func(w io.Writer) error { return file.Unpack(ctx, w, b.blobs) })
		if err != nil {
			return err
		}
	}
	argv := l.args
	if !l.IsJSONList {
		argv = []string{"sh", "-c", l.args[0]}
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.Env = dir.root.Name(), b.opts.Log, b.opts.Log, os.Environ()
	for _, variables := range []map[string]string{b.args[l.arch], b.image.Env, {"ARCH": l.arch, "TARGETARCH": l.arch}} {
		for name, value := range variables {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	b.logf("Running for %s: %s", l.arch, strings.Join(l.args, " "))
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the command failed: %w", err)
	}
	const top, pathBelowTop = ".", ""
	inputs, err := dir.walk(top, pathBelowTop)
	if err != nil {
		return err
	}
	b.removeUnder(l.arch, image.WorkDir)
	if err := b.addFiles(ctx, l.arch, inputs, copyDestination{path: image.WorkDir}); err != nil {
		return err
	}
	for _, old := range before { // the copy had only the owner's permission bits, so COPY --chmod would be lost
		if current, kept := b.files[l.arch][old.Path]; kept && current.Mode&0o100 == old.Mode&0o100 {
			current.Mode = old.Mode
			b.files[l.arch][old.Path] = current
		}
	}
	return nil
}
