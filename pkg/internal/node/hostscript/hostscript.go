// Package hostscript runs the script of a PoolRun on this host, at most once for each attempt. The script runs as a
// systemd unit, so it survives a restart of the container runtime and of the pod that waits for it.
package hostscript

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

const (
	recordsDir = "/var/lib/yurtadm/runs"
	// scriptsDir is in memory, because a script may contain secrets.
	scriptsDir = "/run/yurtadm/runs"
	bootIDFile = "/proc/sys/kernel/random/boot_id"
)

// wrapper runs a script, and saves its output and exit status in the directory of the attempt's record.
//
//go:embed wrapper.sh
var wrapper []byte

// Request is one attempt of a PoolRun.
type Request struct {
	// ID identifies the PoolRun.
	ID string
	// Retries counts the requested retries. A failed script starts again only if it has grown since the last start.
	Retries int32
	Timeout time.Duration
	Script  script.Script
}

// Runner runs scripts on the host whose file system is at Root.
type Runner struct {
	Root         string
	Host         Host
	PollInterval time.Duration
}

// Run starts the script unless the host's record of the last attempt shows that it must not, and returns its result.
// After an error, it can be called again.
func (r Runner) Run(ctx context.Context, request Request) (script.Report, error) {
	if request.ID != filepath.Base(request.ID) || strings.HasPrefix(request.ID, ".") {
		return script.Report{}, fmt.Errorf("%q is not the ID of a run", request.ID)
	}
	rec := record(filepath.Join(r.Root, recordsDir, request.ID))
	if err := atomicfile.MkdirAll(string(rec), 0o700); err != nil {
		return script.Report{}, err
	}
	unlock, err := rec.lock()
	if err != nil {
		return script.Report{}, err
	}
	defer func() { _ = unlock() }()
	// An earlier pod may have started this script, or that of a run which was then deleted.
	if err := r.waitUntilIdle(ctx, rec); err != nil {
		return script.Report{}, err
	}
	last, err := rec.read()
	if err != nil {
		return script.Report{}, err
	}
	if last.start == nil || (!last.hasSucceeded() && request.Retries > last.start.Retries) {
		if err := r.start(ctx, rec, request); err != nil {
			return script.Report{Error: "the script could not be started: " + err.Error()}, ctx.Err()
		}
		if err := r.waitUntilIdle(ctx, rec); err != nil {
			return script.Report{}, err
		}
	}
	return r.report(rec, request)
}

func (r Runner) start(ctx context.Context, rec record, request Request) error {
	bootID, err := r.bootID()
	if err != nil {
		return err
	}
	dir := filepath.Join(r.Root, scriptsDir)
	scriptFile, wrapperFile := filepath.Join(dir, "script"), filepath.Join(dir, "wrapper")
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(os.WriteFile(scriptFile, request.Script.Text, 0o600), os.WriteFile(wrapperFile, wrapper, 0o600)); err != nil {
		return err
	}
	// The record comes first: a script that may have started must not start again.
	if err := rec.begin(start{Retries: request.Retries, BootID: bootID, Time: time.Now()}); err != nil {
		return err
	}
	rec.pruneOldestRecords()
	command := append([]string{"/bin/sh", wrapperFile, string(rec)}, interpreter(request.Script.Text)...)
	// A pod that is deleted now must not leave a record without a script.
	return r.Host.Start(context.WithoutCancel(ctx), request.Timeout, append(command, scriptFile))
}

// interpreter reads the line "#!" as Linux does. The script is not executed itself, because /run is often mounted noexec.
func interpreter(text []byte) []string {
	line, _, _ := strings.Cut(string(text), "\n")
	line, found := strings.CutPrefix(line, "#!")
	switch line = strings.TrimSpace(line); {
	case !found || line == "":
		return []string{"/bin/sh"}
	case strings.ContainsAny(line, " \t"):
		end := strings.IndexAny(line, " \t")
		return []string{line[:end], strings.TrimSpace(line[end:])}
	}
	return []string{line}
}

func (r Runner) waitUntilIdle(ctx context.Context, rec record) error {
	for {
		// systemd does not respond while the script upgrades it, so an error only delays the result.
		running, err := r.Host.IsRunning(ctx)
		if err == nil && !running {
			return os.RemoveAll(filepath.Join(r.Root, scriptsDir))
		}
		rec.limitRunningOutput()
		select {
		case <-ctx.Done():
			return errors.Join(errors.New("stopped waiting for the script, which continues on the host"), err)
		case <-time.After(r.PollInterval):
		}
	}
}

func (r Runner) report(rec record, request Request) (script.Report, error) {
	last, err := rec.read()
	if err != nil || last.start == nil {
		return script.Report{}, errors.Join(fmt.Errorf("cannot read the result in %s", rec), err)
	}
	bootID, err := r.bootID()
	if err != nil {
		return script.Report{}, err
	}
	report := script.Report{ExitStatus: last.exitStatus, BootID: last.start.BootID}
	switch {
	case last.exitStatus != nil:
	case bootID != last.start.BootID:
		report.Error = "the script was interrupted by a reboot or a power failure"
	case time.Since(last.start.Time) >= request.Timeout:
		report.Error = fmt.Sprintf("the script did not finish within %s", request.Timeout)
	default:
		report.Error = "the script was interrupted, or its exit status could not be saved"
	}
	report.Output, err = request.Script.Encrypt(rec.trimAndReadOutput())
	return report, err
}

// RebootOnce reboots the host if it is still in the boot with that ID.
func (r Runner) RebootOnce(ctx context.Context, bootID string) error {
	current, err := r.bootID()
	if err != nil || current != bootID {
		return err
	}
	// Only control planes have this key.
	if _, err := os.Stat(filepath.Join(r.Root, nodeconfig.KubeletClientKey)); !errors.Is(err, fs.ErrNotExist) {
		return r.Host.RebootControlPlane(ctx)
	}
	return r.Host.Reboot(ctx)
}

func (r Runner) bootID() (string, error) {
	id, err := os.ReadFile(filepath.Join(r.Root, bootIDFile))
	return strings.TrimSpace(string(id)), err
}
