package sysctl

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/templates"
)

func newReconciler(t *testing.T, values map[string]string) (*Reconciler, *bytes.Buffer) {
	t.Helper()
	var log bytes.Buffer
	r := &Reconciler{Dir: t.TempDir(), Log: slog.New(slog.NewTextHandler(&log, nil))}
	for key, value := range values {
		path := filepath.Join(r.Dir, key)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(value+"\n"), 0o644))
	}
	return r, &log
}

func read(t *testing.T, r *Reconciler, key string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(r.Dir, key))
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

func TestOnlyRequiredSysctlsThatDifferAreSet(t *testing.T) {
	r, log := newReconciler(t, map[string]string{
		"net/ipv4/ip_forward":            "0",
		"net/ipv4/conf/yurt0/forwarding": "1",
		"net/ipv4/conf/eth1/forwarding":  "0",
	})
	r.reconcile()
	r.reconcile()
	require.Equal(t, "1", read(t, r, "net/ipv4/ip_forward"))
	require.Equal(t, "0", read(t, r, "net/ipv4/conf/eth1/forwarding"))
	require.Equal(t, 1, strings.Count(log.String(), "\n"), log)
	require.Contains(t, log.String(), "sysctl=net.ipv4.ip_forward was=0")
}

func TestAFailureIsLoggedOnceAndDoesNotBlockOtherSysctls(t *testing.T) {
	r, log := newReconciler(t, map[string]string{"net/ipv4/ip_forward/directory": "", "net/bridge/bridge-nf-call-iptables": "0"})
	r.reconcile()
	r.reconcile()
	require.Equal(t, "1", read(t, r, "net/bridge/bridge-nf-call-iptables"))
	require.Equal(t, 1, strings.Count(log.String(), "level=ERROR"), log)
	require.Contains(t, log.String(), "ip_forward: is a directory")
}

func TestEverySysctlThatTheInstallationRequiresIsRestored(t *testing.T) {
	file, err := templates.Sysctl{}.Render()
	require.NoError(t, err)
	var installed []string
	for line := range strings.FieldsSeq(string(file)) {
		if !strings.HasPrefix(line, "-") {
			installed = append(installed, strings.TrimSuffix(line, "=1"))
		}
	}
	require.NotEmpty(t, installed)
	require.Subset(t, required(), installed)
}
