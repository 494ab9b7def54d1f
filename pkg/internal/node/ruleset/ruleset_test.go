package ruleset

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
)

func TestTableIsRestoredOncePerFlush(t *testing.T) {
	flushed, restores, dir := true, 0, t.TempDir()
	var failure error
	restore := func(context.Context) error { restores++; return failure }
	// Each call uses a new Watcher, as if yurt-node had restarted.
	reconcile := func() error {
		return (&Watcher{
			seenTablesDir: dir, hostPorts: &hostPorts{}, log: nodetest.Log(), isFlushed: func(string, string) bool { return flushed },
			chains: []chain{{table: "kube-proxy", name: "nat-prerouting", restore: restore}},
		}).reconcile(t.Context())
	}
	require.NoError(t, reconcile())
	flushed = false
	require.NoError(t, errors.Join(reconcile(), reconcile()))
	require.Zero(t, restores, "kube-proxy was only starting")

	flushed, failure = true, errors.New("containerd is down")
	require.ErrorIs(t, reconcile(), failure)
	failure = nil
	require.NoError(t, errors.Join(reconcile(), reconcile()))
	require.Equal(t, 2, restores, "one failure and one success")
}

func TestHostPortsOfRunningPodsAreRestoredFromTheCNICache(t *testing.T) {
	dir := t.TempDir()
	ports := &hostPorts{cacheDir: dir + "/results", binDir: dir}
	require.NoError(t, os.WriteFile(dir+"/portmap", []byte(`#!/bin/sh
cd "${0%/*}"; cat >input; echo "$CNI_COMMAND $CNI_CONTAINERID" >>calls
case $CNI_COMMAND in
ADD) printf '{"cniVersion": "1.0.0", "interfaces": [{"name": "eth0", "sandbox": "%s"}], "ips": [{"address": "10.244.1.7/24"}]}' "$CNI_NETNS" ;;
CHECK) [ "$CNI_CONTAINERID" = intact ] ;;
esac`), 0o755))
	config, err := libcni.ConfListFromBytes([]byte(`{"cniVersion": "1.0.0", "name": "yurtadm", "plugins": [{"type": "portmap", "capabilities": {"portMappings": true}}]}`))
	require.NoError(t, err)
	for _, id := range []string{"flushed", "intact", "plain", "rebooted"} {
		sandbox := &libcni.RuntimeConf{ContainerID: id, IfName: "eth0", NetNS: dir}
		if id != "plain" {
			sandbox.CapabilityArgs = map[string]any{"portMappings": []map[string]int{{"hostPort": 8089}}}
		}
		if id == "rebooted" {
			sandbox.NetNS += "/missing"
		}
		_, err := libcni.NewCNIConfigWithCacheDir([]string{dir}, dir, nil).AddNetworkList(t.Context(), config, sandbox)
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(ports.cacheDir+"/yurtadm-empty-eth0", nil, 0o600))
	take := func(name string) string {
		data, err := os.ReadFile(fmt.Sprint(dir, "/", name))
		require.NoError(t, errors.Join(err, os.Truncate(dir+"/"+name, 0)))
		return string(data)
	}
	take("calls")

	require.NoError(t, errors.Join(ports.restore(t.Context()), ports.removeStale(t.Context())))
	require.Equal(t, "CHECK flushed\nDEL flushed\nADD flushed\nCHECK intact\n", take("calls"))
	input := take("input")
	require.Contains(t, input, `"runtimeConfig":{"portMappings":[{"hostPort":8089}]}`)
	require.Contains(t, input, "10.244.1.7/24")

	require.NoError(t, os.Remove(ports.cacheDir+"/yurtadm-flushed-eth0"))
	require.NoError(t, errors.Join(ports.removeStale(t.Context()), ports.removeStale(t.Context())))
	require.Equal(t, "DEL flushed\n", take("calls"))
}
