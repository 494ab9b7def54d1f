// Package remotehost serves a host's journal, shell, reboot and diagnostics over its link. It authorizes nothing: only a
// control plane is at the other end, and its management API has checked the user.
package remotehost

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

const (
	diagnosticTimeout = 20 * time.Second
	// maxFileBytes is how much of the end of each diagnostic's output is sent.
	maxFileBytes = 1 << 20
)

// Host is the machine that is served.
type Host struct {
	// Path is the PATH of the programs that it runs.
	Path string
	// BootIDFile changes with each boot.
	BootIDFile string
	Log        *slog.Logger
}

// Local returns this machine.
func Local(log *slog.Logger) Host {
	return Host{Path: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", BootIDFile: "/proc/sys/kernel/random/boot_id", Log: log}
}

// Handler returns the handler for the host's link.
func (h Host) Handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+remote.HostPath, h.describe)
	mux.HandleFunc("POST "+remote.SessionPath, h.runSession)
	mux.HandleFunc("GET "+remote.DiagnosticsPath, h.collectDiagnostics)
	return mux
}

func (h Host) describe(w http.ResponseWriter, _ *http.Request) {
	id, _ := os.ReadFile(h.BootIDFile) // Only the wait for a reboot needs it.
	_ = json.NewEncoder(w).Encode(remote.Host{BootID: strings.TrimSpace(string(id))})
}

// compress sends the response's header, and returns a writer of its body. Logs shrink to about a tenth.
func compress(w http.ResponseWriter) (body *gzip.Writer, flush func() error) {
	w.Header().Set("Content-Encoding", "gzip")
	body, controller := gzip.NewWriter(w), http.NewResponseController(w)
	_ = controller.Flush()
	return body, func() error { return errors.Join(body.Flush(), controller.Flush()) }
}

func (h Host) runSession(w http.ResponseWriter, r *http.Request) {
	request, err := remote.ReadRequest(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	out := remote.NewSender(w, http.NewResponseController(w).Flush)
	if request.Journal != nil { // A shell is not compressed, because the sizes would give hints about what it prints.
		body, flush := compress(w)
		defer body.Close()
		out = remote.NewSender(body, flush)
	}
	if out.Heartbeat() != nil {
		return
	}
	switch ctx := r.Context(); {
	case request.Journal != nil:
		err = h.run(ctx, journalCommand(*request.Journal), out)
	case request.Shell != nil:
		h.Log.Info("starting a remote shell; yurtadm history shows for whom")
		err = h.runShell(ctx, *request.Shell, r.Body, out)
	default:
		h.Log.Info("rebooting; yurtadm history shows for whom")
		// The delay lets the response leave before the network stops.
		err = h.run(ctx, []string{"systemd-run", "--quiet", "--collect", "--on-active=2s", "--timer-property=AccuracySec=100ms", "systemctl", "reboot"}, out)
	}
	_ = out.Exit(remote.ExitOf(err)) // The client has gone.
}

func journalCommand(j remote.Journal) []string {
	lines := "all"
	if j.Tail > 0 {
		lines = strconv.Itoa(j.Tail)
	}
	command := []string{"journalctl", "--quiet", "--no-pager", "--output=short-iso", "--lines=" + lines}
	for _, unit := range j.Units {
		command = append(command, "--unit="+unit)
	}
	if j.Since > 0 { // It is relative, because the host's clock may be wrong.
		command = append(command, "--since=-"+strconv.FormatInt(max(int64(j.Since/time.Second), 1), 10)+"s")
	}
	if j.Follow {
		command = append(command, "--follow")
	}
	return command
}

func (h Host) run(ctx context.Context, command []string, out *remote.Sender) error {
	cmd := h.command(ctx, command)
	cmd.Stdout, cmd.Stderr = out.Stdout(), out.Stderr()
	return exitError(cmd.Run())
}

func (h Host) collectDiagnostics(w http.ResponseWriter, r *http.Request) {
	body, _ := compress(w)
	defer body.Close()
	var files []remote.File
	for _, diagnostic := range remote.Diagnostics() {
		files = append(files, h.collect(r.Context(), diagnostic))
	}
	_ = json.NewEncoder(body).Encode(files)
}

func (h Host) collect(ctx context.Context, diagnostic remote.Diagnostic) remote.File {
	ctx, cancel := context.WithTimeout(ctx, diagnosticTimeout)
	defer cancel()
	cmd := h.command(ctx, append([]string{"sh", "-c", diagnostic.Script, "sh"}, diagnostic.Args...))
	cmd.WaitDelay = time.Second
	text, err := cmd.Output()
	file := remote.File{Name: diagnostic.Name}
	if extra := len(text) - maxFileBytes; extra > 0 {
		// A secret in a line that is cut might not be recognized and redacted.
		_, text, _ = bytes.Cut(text[extra:], []byte("\n"))
		file.Error = "only the last MiB was sent"
	}
	if file.Text = string(text); err != nil {
		file.Error = cmp.Or(ctx.Err(), err).Error()
	}
	return file
}
