package hostsmount

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

func TestARunningUnitRestartsOnceAfterItHasLostItsHostsFileMount(t *testing.T) {
	var restarted []string
	w := &Watcher{
		Root: t.TempDir(), Log: nodetest.Log(),
		MainPID: func(_ context.Context, unit string) (int, error) {
			return map[string]int{systemd.Yurthub: 7}[unit], nil
		},
		Restart: func(_ context.Context, units []string) error { restarted = append(restarted, units...); return nil },
	}
	write := func(path, text string) {
		_, err := durable.Write(filepath.Join(w.Root, path), 0o644, []byte(text))
		require.NoError(t, err)
	}
	const root = "20 1 254:0 / / rw - ext4 /dev/vda rw\n"
	write("etc/hosts", "first")
	write("proc/7/mountinfo", root+"21 20 254:0 /etc/yurtadm/yurthub-hosts /etc/hosts ro - ext4 /dev/vda rw\n")
	require.NoError(t, w.check(t.Context()))
	require.Empty(t, restarted)

	write("etc/hosts", "second")
	write("proc/7/mountinfo", root)
	for range 2 {
		require.NoError(t, w.check(t.Context()))
		require.Equal(t, []string{systemd.Yurthub}, restarted)
	}
}
