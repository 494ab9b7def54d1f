//go:build e2e && linux

package image

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// repositoryPath returns the absolute path of a file of the project, which must exist.
func repositoryPath(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("../..", name))
	require.NoError(t, err)
	_, err = os.Stat(path)
	require.NoError(t, err, "run this test through make")
	return path
}

// user runs commands in an empty home directory.
type user struct {
	t    *testing.T
	home string
	env  []string
	// peakMemory is the peak memory use of the last command, in bytes.
	peakMemory int64
}

func newUser(t *testing.T) *user {
	home := t.TempDir()
	return &user{t: t, home: home, env: []string{"HOME=" + home, "TMPDIR=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "COSIGN_PASSWORD=open sesame"}}
}

func (u *user) path(name string) string { return filepath.Join(u.home, name) }

func (u *user) write(name, content string) {
	require.NoError(u.t, os.MkdirAll(filepath.Dir(u.path(name)), 0o755))
	require.NoError(u.t, os.WriteFile(u.path(name), []byte(content), 0o644))
}

func (u *user) try(program string, args ...string) (stdout, stderr string, err error) {
	var out, log bytes.Buffer
	cmd := exec.CommandContext(u.t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = u.home, u.env, &out, &log
	if err = cmd.Run(); cmd.ProcessState != nil {
		u.peakMemory = cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	}
	return out.String(), log.String(), err
}

func (u *user) run(program string, args ...string) string {
	u.t.Helper()
	out, log, err := u.try(program, args...)
	require.NoError(u.t, err, "%s %s\n%s", program, strings.Join(args, " "), log)
	return out
}

// image runs `yurtadm image`.
func (u *user) image(args ...string) string {
	u.t.Helper()
	return u.run(repositoryPath(u.t, "bin/yurtadm"), append([]string{"image"}, args...)...)
}

// imageError returns the error of a `yurtadm image` that must fail.
func (u *user) imageError(args ...string) string {
	u.t.Helper()
	out, log, err := u.try(repositoryPath(u.t, "bin/yurtadm"), append([]string{"image"}, args...)...)
	require.Error(u.t, err, out)
	return log
}

type component struct {
	Kind, Name, Version, Digest, Arch, Role, Module string
	Size                                            int64
}

// inventory is the output of `yurtadm image inspect -o json`.
type inventory struct {
	Digest, Kubernetes string
	Architectures      []string
	Components         []component
}

func (u *user) inspect(ref string) (inv inventory) {
	require.NoError(u.t, json.Unmarshal([]byte(u.image("inspect", ref, "-o", "json")), &inv))
	return inv
}

// changes returns "KIND NAME" for each component that differs.
func (u *user) changes(before, after string) []string {
	var diff struct {
		Changes []struct{ Old, New component }
	}
	require.NoError(u.t, json.Unmarshal([]byte(u.image("diff", before, after, "-o", "json")), &diff))
	var names []string
	for _, change := range diff.Changes {
		// An added or removed component is empty on one side, so max picks the other side.
		names = append(names, max(change.Old.Kind, change.New.Kind)+" "+max(change.Old.Name, change.New.Name))
	}
	return names
}
