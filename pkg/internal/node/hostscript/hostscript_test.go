package hostscript

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

// fakeHost runs a command to its end when it starts, unless it loses power first.
type fakeHost struct {
	t               *testing.T
	root            string
	starts, reboots int
	losesPower      bool
	// busyPolls is how often IsRunning still returns true.
	busyPolls int
}

func newRunner(t *testing.T) (Runner, *fakeHost) {
	h := &fakeHost{t: t, root: t.TempDir()}
	h.boot()
	// The real sync would wait for this machine's disks.
	require.NoError(t, os.WriteFile(filepath.Join(h.root, "sync"), []byte("#!/bin/sh\n"), 0o700))
	t.Setenv("PATH", h.root+":"+os.Getenv("PATH"))
	return Runner{Root: h.root, Host: h, PollInterval: time.Millisecond}, h
}

func (h *fakeHost) boot() {
	file := filepath.Join(h.root, bootIDFile)
	require.NoError(h.t, os.MkdirAll(filepath.Dir(file), 0o700))
	require.NoError(h.t, os.WriteFile(file, fmt.Appendf(nil, "boot-%d\n", h.reboots), 0o600))
}

func (h *fakeHost) Start(ctx context.Context, _ time.Duration, command []string) error {
	require.Zero(h.t, h.busyPolls)
	if h.starts++; h.losesPower {
		return h.Reboot(ctx)
	}
	return exec.CommandContext(ctx, command[0], command[1:]...).Run()
}

func (h *fakeHost) IsRunning(context.Context) (bool, error) {
	running := h.busyPolls > 0
	h.busyPolls = max(h.busyPolls-1, 0)
	return running, nil
}

func (h *fakeHost) Reboot(context.Context) error {
	h.reboots++
	h.boot()
	return nil
}

var errNoQuorum = errors.New("etcd would lose quorum")

func (*fakeHost) RebootControlPlane(context.Context) error { return errNoQuorum }

func runScript(t *testing.T, r Runner, text string, retries int32) (script.Report, string) {
	s := script.New([]byte(text))
	report, err := r.Run(t.Context(), Request{ID: "uid", Retries: retries, Timeout: time.Hour, Script: s})
	require.NoError(t, err)
	output, err := s.Decrypt(report.Output)
	require.NoError(t, err)
	return report, string(output)
}

func TestAScriptThatSucceededNeverRunsAgain(t *testing.T) {
	r, h := newRunner(t)
	h.busyPolls = 3
	for retries := range int32(3) {
		report, output := runScript(t, r, "echo out; echo err >&2", retries)
		require.Equal(t, new(int32(0)), report.ExitStatus)
		require.Equal(t, "out\nerr\n", output)
		require.Equal(t, "boot-0", report.BootID)
		require.NoError(t, r.RebootOnce(t.Context(), report.BootID))
	}
	require.Equal(t, []int{1, 1}, []int{h.starts, h.reboots})
	require.NoDirExists(t, filepath.Join(h.root, scriptsDir))
}

func TestAFailedScriptRunsAgainOnlyOnARetry(t *testing.T) {
	r, h := newRunner(t)
	for i, retries := range []int32{0, 0, 1, 1, 0} {
		report, output := runScript(t, r, "#! /bin/sh  -e\necho before; (exit 7); echo after", retries)
		require.Equal(t, new(int32(7)), report.ExitStatus)
		require.Equal(t, "before\n", output)
		require.Equal(t, min(i/2+1, 2), h.starts)
	}
}

func TestAnInterruptedScriptIsAFailure(t *testing.T) {
	r, h := newRunner(t)
	for _, h.losesPower = range []bool{true, false} {
		report, _ := runScript(t, r, "true", 0)
		require.Nil(t, report.ExitStatus)
		require.Contains(t, report.Error, "power failure")
		require.Equal(t, 1, h.starts)
	}
	report, _ := runScript(t, r, "true", 1)
	require.Equal(t, new(int32(0)), report.ExitStatus)
}

// A record is the directory on the host with one run's status and output, named after the request's ID.
func TestAHostKeepsLimitedOutputAndRecords(t *testing.T) {
	r, h := newRunner(t)
	for i := range 2 * keptRecords {
		require.NoError(t, os.MkdirAll(filepath.Join(h.root, recordsDir, fmt.Sprint(i)), 0o700))
	}
	_, output := runScript(t, r, "seq 100000", 0)
	require.Len(t, output, script.MaxOutput)
	require.Contains(t, output, "\n100000\n")
	info, err := os.Stat(filepath.Join(h.root, recordsDir, "uid", outputFile))
	require.NoError(t, err)
	require.EqualValues(t, keptOutputBytes, info.Size())
	records, err := os.ReadDir(filepath.Join(h.root, recordsDir))
	require.NoError(t, err)
	require.Len(t, records, keptRecords)
}

func TestAControlPlaneRebootsOnlyIfEtcdKeepsItsQuorum(t *testing.T) {
	r, h := newRunner(t)
	key := filepath.Join(h.root, nodeconfig.KubeletClientKey) // A host with this file is a control plane.
	require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(key), 0o700), os.WriteFile(key, nil, 0o600)))
	require.ErrorIs(t, r.RebootOnce(t.Context(), "boot-0"), errNoQuorum)
	require.NoError(t, r.RebootOnce(t.Context(), "an earlier boot"))
	require.Zero(t, h.reboots)
}
