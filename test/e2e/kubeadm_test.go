//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/test/lab"
)

// kubeadmArchives are tar files of what a node and a control plane need for kubeadm's documented procedure,
// built from the same programs as the cluster image.
type kubeadmArchives struct{ node, controlPlane string }

func packKubeadmArchives(t *testing.T) kubeadmArchives {
	// dist/parts has the built programs that go into cluster images, in a directory for each project.
	root, parts := t.TempDir(), repoPath(t, "dist", "parts", runtime.GOARCH)
	shell := func(script string, args ...string) string {
		cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), "PARTS="+parts), t.Output()
		out, err := cmd.Output()
		require.NoError(t, err)
		return string(out)
	}
	require.NoError(t, os.CopyFS(root, os.DirFS("testdata/kubeadm")))
	images := shell(`mkdir -p usr/local/bin opt/cni/bin var/lib/images
		cp "$PARTS"/containerd/* "$PARTS"/runc/* "$PARTS"/kubernetes-1.36/kube[lac]* usr/local/bin; cp "$PARTS"/cni-plugins-1.9/* opt/cni/bin
		usr/local/bin/kubeadm config images list --kubernetes-version "$(usr/local/bin/kubeadm version -o short)"`)
	for ref := range strings.FieldsSeq(images) {
		program, _, _ := strings.Cut(filepath.Base(ref), ":")
		files := shell(`rm -rf layer; mkdir -p layer/usr/local/bin; [ "$1" != kube-proxy ] || cp -a "$PARTS/nft/." layer
			cp "$(ls "$PARTS"/*/"$1" | head -n 1)" layer/usr/local/bin; tar -C layer -c .`, program)
		config := v1.Config{Env: []string{"PATH=/usr/local/bin:/usr/sbin"}, Entrypoint: []string{program}}
		writeImage(t, filepath.Join(root, "var/lib/images", program+".tar"), ref, newLayer(t, []byte(files)), config)
	}
	shell(`tar -cf plane.tar etc usr opt var/lib/images
		tar -cf node.tar --exclude kubectl etc usr opt var/lib/images/pause.tar var/lib/images/coredns.tar var/lib/images/kube-proxy.tar`)
	return kubeadmArchives{node: filepath.Join(root, "node.tar"), controlPlane: filepath.Join(root, "plane.tar")}
}

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
certificateKey: %s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
controlPlaneEndpoint: %s:6443
networking: {podSubnet: 10.244.0.0/16}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failCgroupV1: false
failSwapOn: false
evictionHard: {nodefs.available: 5%%, imagefs.available: 5%%}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
conntrack: {maxPerCore: 0}
`

const adminKubectl = "kubectl --kubeconfig /etc/kubernetes/admin.conf "

// installWithKubeadm prepares hosts in parallel, joins control planes one by one, and then the nodes in
// parallel. It has no load balancer and only static routes for a pod network, which both save it time.
func (s *testSetup) installWithKubeadm(t *testing.T, p kubeadmArchives, controlPlanes, nodes []string) {
	const skip = " --ignore-preflight-errors=SystemVerification,Swap" // A lab host cannot read the kernel's configuration.
	each := func(hosts []string, work func(*lab.Host) error) {
		var group errgroup.Group
		for _, host := range hosts {
			group.Go(func() error { return work(s.lab.Host(host)) })
		}
		require.NoError(t, group.Wait())
	}
	run := func(script string) func(*lab.Host) error {
		return func(h *lab.Host) error {
			_, err := h.Run(t.Context(), script)
			return err
		}
	}
	all, first := slices.Concat(controlPlanes, nodes), controlPlanes[0]
	each(all, func(h *lab.Host) error {
		archive := p.node
		if slices.Contains(controlPlanes, h.Name) {
			archive = p.controlPlane
		}
		return h.Unpack(t.Context(), archive)
	})
	each(all, run(`sysctl -qw net.ipv4.ip_forward=1; systemctl -q enable kubelet; systemctl -q enable --now containerd
		for image in /var/lib/images/*.tar; do ctr -n k8s.io images import "$image"; done`))

	key := s.runOn(t, first, "kubeadm certs certificate-key")
	s.runOn(t, first, "kubeadm init --upload-certs --config /dev/stdin"+skip+" <<END\n"+fmt.Sprintf(kubeadmConfig, key, s.addresses(first))+"END")
	join := s.runOn(t, first, "kubeadm token create --print-join-command") + skip
	for _, controlPlane := range controlPlanes[1:] {
		s.runOn(t, controlPlane, join+" --control-plane --certificate-key "+key)
	}
	each(nodes, run(join))

	ranges := s.runOn(t, first, adminKubectl+"wait --for='jsonpath={.spec.podCIDR}' nodes --all >/dev/null\n"+
		adminKubectl+"get nodes --no-headers -o 'custom-columns=:.metadata.name,:.spec.podCIDR,:.status.addresses[0].address'")
	each(all, run(`mkdir -p /etc/cni/net.d; while read -r name pods address; do
		if [ $name != $(hostname) ]; then ip route add $pods via $address; continue; fi
		echo '{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
			"ipam": {"type": "host-local", "subnet": "'$pods'", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >/etc/cni/net.d/10-lab.conflist
	done <<END`+"\n"+ranges+"\nEND"))
}
