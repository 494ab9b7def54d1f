package steps

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

// pathHost runs commands with another PATH.
type pathHost struct {
	host.Host
	path string
}

func (h pathHost) Run(ctx context.Context, cmd host.Command) error {
	cmd.Args = append([]string{"env", "PATH=" + h.path}, cmd.Args...)
	return h.Host.Run(ctx, cmd)
}

func TestCrashLoopsAreReportedOnceWithTheirCause(t *testing.T) {
	root := t.TempDir()
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		require.NoError(t, os.WriteFile(root+path, []byte(text), 0o755))
	}
	setKubeletRestarts := func(n int) {
		// The fake answers "systemctl show -p NRestarts --value UNIT".
		write("/bin/systemctl", fmt.Sprintf("#!/bin/sh\nif [ $5 = kubelet ]; then echo %d; else echo 9; fi\n", n))
	}
	setKubeletRestarts(0)
	write("/bin/journalctl", "#!/bin/sh\necho unknown flag\n")
	write("/var/log/containers/.keep", "")
	d := crashLoopDetector{conn: pathHost{host.Local(), root + "/bin:/usr/bin:/bin"}, root: root, firstRestartCount: map[string]int{}, reported: map[string]bool{}}
	require.Empty(t, d.poll(t.Context()))

	for i, c := range []struct {
		name, reason       string
		restarts, exitCode int
	}{{"etcd", "", 3, 1}, {"etcd", "", 4, 0}, {"kube-apiserver", "OOMKilled", 2, 137}, {"first", "", 0, 1}, {"rebooted", "Unknown", 5, 255}} {
		log := fmt.Sprintf("/var/log/pods/%s/%d.log", c.name, c.restarts)
		write(log, "2026-01-01T00:00:00Z stderr F cannot listen\n")
		require.NoError(t, os.Chtimes(root+log, time.Time{}, time.Unix(int64(i+1), 0)))
		require.NoError(t, os.Symlink(root+log, fmt.Sprintf("%s/var/log/containers/%s-cp1_kube-system_%[2]s-id%d.log", root, c.name, i)))
		write(fmt.Sprintf("/var/lib/containerd/io.containerd.grpc.v1.cri/containers/id%d/status", i), fmt.Sprintf(`{"Version":"v1","ExitCode":%d,"Reason":%q,"Message":""}`, c.exitCode, c.reason))
	}
	setKubeletRestarts(1)
	require.Empty(t, d.poll(t.Context()))
	setKubeletRestarts(2)
	require.Equal(t, []string{
		"unit kubelet is in a crash loop (2 restarts). Still waiting. Its log ends with:\nunknown flag",
		"container kube-apiserver of pod kube-system/kube-apiserver-cp1 is in a crash loop (2 restarts). Still waiting. Its log ends with:\n" +
			`"ExitCode":137 "Reason":"OOMKilled"` + "\ncannot listen",
	}, d.poll(t.Context()))
	require.Empty(t, d.poll(t.Context()))
}
