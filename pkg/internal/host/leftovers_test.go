//go:build linux

package host

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// pathHost runs commands with the given PATH, instead of the one that shellHost would set.
type pathHost struct {
	shellHost
	path string
}

func (h pathHost) Run(ctx context.Context, cmd Command) error {
	cmd.Args = append([]string{"env", "PATH=" + h.path}, cmd.Args...)
	return h.shellHost.Run(ctx, cmd)
}

func TestLeftoversOfEarlierClusterAreOnlyWhatANewNodeWouldUse(t *testing.T) {
	root := t.TempDir()
	put := func(text string, paths ...string) {
		for _, path := range paths {
			require.NoError(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
			require.NoError(t, os.WriteFile(root+path, []byte(text), 0o755))
		}
	}
	h := pathHost{path: root + "/bin:" + os.Getenv("PATH")}
	put("#!/bin/sh\necho '-A DOCKER -d 172.17.0.2/32 -j ACCEPT'\n", "/bin/iptables-save")
	put("", "/etc/cni/net.d/calico-kubeconfig", "/etc/cni/net.d/05-cilium.conflist.bak", "/etc/cni/net.d/00-directory.conf/a.conf",
		"/etc/kubernetes/manifests/.kubelet-keep", "/etc/kubernetes/kubelet.conf.d/README", "/etc/kubernetes/pki/oidc-ca.crt",
		"/var/lib/kubelet/config.yaml", "/var/lib/kubelet/pki/kubelet.crt", "/sys/class/net/eth0/mtu")
	put("[Service]\nEnvironment=HTTPS_PROXY=proxy\nExecStartPre=/bin/true\n#ExecStart=\n", "/etc/systemd/system/containerd.service.d/proxy.conf")
	require.NoError(t, os.MkdirAll(root+"/var/lib/yurthub/cache", 0o755))
	require.NoError(t, os.Symlink("usr/lib", root+"/lib"))
	found, err := FindLeftovers(t.Context(), h, root)
	require.NoError(t, err)
	require.Zero(t, found)

	want := Leftovers{
		CNIConfigs:        []string{"/etc/cni/net.d/it's $(a)\nb.conf", "/etc/cni/net.d/10-calico.conflist", "/etc/cni/net.d/.hidden.json"},
		StaticPods:        []string{"/etc/kubernetes/manifests/etcd.yaml.bak"},
		KubeletDropIns:    []string{"/etc/kubernetes/kubelet.conf.d/50-old.conf"},
		KubeletState:      []string{"/var/lib/kubelet/pki/kubelet-client-current.pem", "/var/lib/kubelet/cpu_manager_state"},
		ControlPlaneFiles: []string{"/etc/kubernetes/admin.conf", "/etc/kubernetes/pki/etcd/peer.crt"},
		YurthubState:      []string{"/var/lib/yurthub/cache"},
		UnitOverrides:     []string{"/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"},
		Links:             []string{"cni0", "flannel.1"},
		ServiceIPs:        []netip.Addr{netip.MustParseAddr("10.96.0.10")},
	}
	for _, paths := range [][]string{want.CNIConfigs, want.StaticPods, want.KubeletDropIns, want.KubeletState, want.ControlPlaneFiles} {
		put("", paths...)
	}
	put("", "/var/lib/yurthub/cache/kubelet/pods", "/sys/class/net/cni0/mtu", "/sys/class/net/flannel.1/mtu")
	put("[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n", want.UnitOverrides...)
	put("#!/bin/sh\nfor p in tcp udp; do echo \"-A KUBE-SERVICES -d 10.96.0.10/32 -p $p -j KUBE-SVC-A\"; done\n", "/bin/iptables-save")
	found, err = FindLeftovers(t.Context(), h, root)
	require.NoError(t, err)
	require.Equal(t, want, found)
}
