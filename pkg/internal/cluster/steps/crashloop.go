package steps

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const crashLoopInterval = 5 * time.Second

// listRestartsScript takes the prefix of the host's paths, and then the units to check.
//
//go:embed crashloop.sh
var listRestartsScript string

// containerCauseScript prints how a container exited, and the end of its log. $1 is the prefix of the host's paths, and
// $2 the name of the container's log file, POD_NAMESPACE_CONTAINER-ID.log.
const containerCauseScript = `id=${2##*-}
grep -oE '"(ExitCode|Reason|Message)":([0-9]+|"([^"\\]|\\.)+")' "$1/var/lib/containerd/io.containerd.grpc.v1.cri/containers/${id%.log}/status" | cut -c1-300 | paste -sd' '
tail -n 6 "$1/var/log/containers/$2" | cut -d' ' -f4- | cut -c1-300`

// WarnOfCrashLoops prints the cause of each crash loop on a host, until stop is called. It covers yurtadm's
// units, the static pods and the pods of kube-system. The wait goes on, because some crash loops end when a
// dependency starts.
func WarnOfCrashLoops(ctx context.Context, h *session.Host) (stop func()) {
	return watchCrashLoops(ctx, h, ui.TaskFromContext(ctx).Warn)
}

// WarnOfCrashLoopsOn is WarnOfCrashLoops for a wait that is not a step on one host.
func WarnOfCrashLoopsOn(ctx context.Context, out *ui.Progress, hosts ...*session.Host) (stop func()) {
	stops := lists.Map(session.Reachable(hosts), func(h *session.Host) func() {
		return watchCrashLoops(ctx, h, func(line string) { out.Warn(h.Address + ": " + line) })
	})
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func watchCrashLoops(ctx context.Context, h *session.Host, warn func(string)) (stop func()) {
	stopped := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		detector := crashLoopDetector{conn: h.Conn, firstRestartCount: map[string]int{}, reported: map[string]bool{}}
		for {
			select {
			case <-stopped:
				return
			case <-time.After(crashLoopInterval):
			}
			for _, warning := range detector.poll(ctx) {
				warn(warning)
			}
		}
	})
	return func() { close(stopped); wg.Wait() }
}

type crashLoopDetector struct {
	conn host.Host
	// root is the prefix of the host's paths. It is empty except in tests.
	root string
	// firstRestartCount has the restart count of each unit and failed container when it was first seen.
	firstRestartCount map[string]int
	reported          map[string]bool
}

// poll describes the crash loops that it has not reported yet. It ignores errors, which the wait itself reports.
func (d *crashLoopDetector) poll(ctx context.Context) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	out, _ := host.Output(ctx, d.conn, host.Script(listRestartsScript, d.root, "yurt-node", "containerd", "kubelet", "yurthub", "konnectivity-agent", "konnectivity-server"))
	for line := range strings.Lines(string(out)) {
		var kind, name string
		var restarts int
		if _, err := fmt.Sscan(line, &kind, &restarts, &name); err != nil {
			continue
		}
		first, seen := d.firstRestartCount[name]
		if !seen {
			d.firstRestartCount[name] = restarts
		}
		// A unit's earlier restarts may have another cause. A container that is still down is in its back-off.
		subject, isLooping, cause := "unit "+name, restarts >= first+2, host.Script(`journalctl -q --no-pager -o cat -n 12 -u "$1" | cut -c1-300`, name)
		if kind == "container" {
			pod, rest, _ := strings.Cut(name, "_kube-system_")
			subject = fmt.Sprintf("container %s of pod kube-system/%s", rest[:max(strings.LastIndex(rest, "-"), 0)], pod)
			isLooping, cause = true, host.Script(containerCauseScript, d.root, name)
		}
		if seen && isLooping && !d.reported[subject] {
			d.reported[subject] = true
			log, _ := host.Output(ctx, d.conn, cause)
			warnings = append(warnings, fmt.Sprintf("%s is in a crash loop (%s). Still waiting. Its log ends with:\n%s", subject, ui.Count(restarts, "restart"), strings.TrimSpace(string(log))))
		}
	}
	return warnings
}
