//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/lab"
)

// natSite is a site behind NAT whose hosts have the yurtadm binary and nothing else.
type natSite struct {
	*lab.Site
	// controlPlanes are the forwarded addresses of the control planes.
	controlPlanes string
}

func (s *testSetup) addNATSite(t *testing.T, options lab.SiteOptions, controlPlanes []string, hosts ...string) natSite {
	behindNAT := s.lab.Site(options.Name)
	if behindNAT == nil {
		var err error
		behindNAT, err = s.lab.AddSite(t.Context(), options)
		require.NoError(t, err)
		require.NoError(t, behindNAT.AddHosts(t.Context(), hosts...))
	}
	for _, host := range hosts {
		s.copyYurtadmTo(t, host)
	}
	var forwarded []string
	for _, controlPlane := range controlPlanes {
		address, err := behindNAT.Forward(s.lab.Host(controlPlane))
		require.NoError(t, err)
		forwarded = append(forwarded, address)
	}
	return natSite{behindNAT, strings.Join(forwarded, ",")}
}

func (s *testSetup) copyYurtadmTo(t *testing.T, host string) {
	require.NoError(t, s.lab.Host(host).Put(repoPath(t, "bin", "yurtadm"), "/root/yurtadm"))
}

// joinToken is the JSON of yurtadm token create.
type joinToken struct{ ID, Token, CACertHash string }

func (s *testSetup) createToken(t *testing.T, flags ...string) (token joinToken) {
	require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, append([]string{"token", "create", "-o", "json"}, flags...)...)), &token))
	return token
}

func (nat natSite) joinCommand(token joinToken, flags ...string) string {
	return fmt.Sprintf("/root/yurtadm join %s --token %s --discovery-token-ca-cert-hash %s %s 2>&1", nat.controlPlanes, token.Token, token.CACertHash, strings.Join(flags, " "))
}

// listFilesAndUnits returns a list that changes when anything is installed on a host.
func (s *testSetup) listFilesAndUnits(t *testing.T, host string) string {
	return s.runOn(t, host, `find /etc /opt /usr/local /usr/libexec /var/lib -xdev ! -path '/var/lib/systemd/*' | sort; systemctl list-unit-files --no-legend`)
}

// requireFailureOn runs a command on a host, which must fail, print every string in want and leave the host unchanged.
func (s *testSetup) requireFailureOn(t *testing.T, host, command string, want ...string) {
	t.Helper()
	before := s.listFilesAndUnits(t, host)
	out := s.runOn(t, host, "! "+command)
	for _, text := range want {
		require.Contains(t, out, text)
	}
	require.Equal(t, before, s.listFilesAndUnits(t, host))
}

func (s *testSetup) node(t *testing.T, name string) *corev1.Node {
	t.Helper()
	node := &corev1.Node{}
	require.NoError(t, s.api.Get(t.Context(), client.ObjectKey{Name: name}, node))
	return node
}

// awaitNode waits until a node's Ready condition has a status.
func (s *testSetup) awaitNode(t *testing.T, name string, want corev1.ConditionStatus) {
	t.Helper()
	eventually(t, s.timeout(3*time.Minute), func() error {
		for _, condition := range s.node(t, name).Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status == want {
				return nil
			}
		}
		return fmt.Errorf("node %s is not Ready=%s", name, want)
	})
}

// awaitScript waits until a script succeeds on a host.
func (s *testSetup) awaitScript(t *testing.T, host, script string) {
	t.Helper()
	eventually(t, s.timeout(3*time.Minute), func() error {
		_, err := s.lab.Host(host).Run(t.Context(), script)
		return err
	})
}

// deriveImage builds a cluster image from the image "from", more Kubefile lines, and the files that those lines use.
func (s *testSetup) deriveImage(t *testing.T, from, lines string, files map[string][]byte) string {
	dir := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o755))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "Kubefile"), []byte("FROM "+from+"\n"+lines+"\n"), 0o600))
	archive := filepath.Join(s.home, filepath.Base(t.Name())+"-"+filepath.Base(dir)+".tar")
	s.yurtadmOutput(t, "image", "build", dir, "-o", archive)
	return archive
}

// runPod starts a pod that serves its name over HTTP. Its toleration is short, so plain Kubernetes
// would evict it from an unreachable node within seconds.
func (s *testSetup) runPod(t *testing.T, name, node string) corev1.Pod {
	s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app.kubernetes.io/name: %[1]s}}, spec: {
		nodeName: %[2]s, terminationGracePeriodSeconds: 1,
		tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}],
		containers: [{name: web, image: "example.com/web:7", command: [sh, -c, %[3]q, %[1]s]}]}}`, name, node, serveVersionScript))
	return s.awaitPods(t, 1, withAppName(name))[0]
}

// requireTunnel checks that logs and exec reach a pod that runPod started.
func (s *testSetup) requireTunnel(t *testing.T, pod string) {
	require.Equal(t, "serving "+pod+"\n", s.kubectl(t, "logs", pod))
	require.Equal(t, pod, s.kubectl(t, "exec", pod, "--", "cat", "/www/index.html"))
}

// requestAsNode returns the HTTP status of a request that a host makes with its kubelet's certificate.
func (s *testSetup) requestAsNode(t *testing.T, host, method, address, path, body string) string {
	return s.runOn(t, host, fmt.Sprintf(`curl -sk -m 20 -o /dev/null -w '%%{http_code}' --cert /var/lib/kubelet/pki/kubelet-client-current.pem \
		-X %s -H 'Content-Type: application/%s' %s 'https://%s%s' || true`,
		method, map[bool]string{true: "merge-patch+json", false: "json"}[method == "PATCH"], map[bool]string{true: "-d '" + body + "'"}[body != ""], address, path))
}

// joinsThroughNAT is the part of testEdge that is fast enough for make test.
func (s *testSetup) joinsThroughNAT(t *testing.T) {
	nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, []string{"cp1", "cp2", "cp3"}, "market1")
	token := s.createToken(t, "--pool", "markets", "--site", "market")
	s.requireFailureOn(t, "market1", nat.joinCommand(token, "--pool one"), "the token is for pool markets, not one")
	s.requireFailureOn(t, "market1", nat.joinCommand(token, "--node-name edge1"), "edge1", "in use")
	t.Log(s.runOn(t, "market1", nat.joinCommand(token, "--pool markets")))
	pod := s.runPod(t, "market", "market1")
	s.requireTunnel(t, "market")
	s.requireWebhookInSite(t, "market1", "market")

	market1 := s.lab.Host("market1")
	require.NoError(t, nat.Disconnect())
	require.NoError(t, market1.PowerOff())
	require.NoError(t, market1.PowerOn(t.Context()))
	s.awaitScript(t, "market1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:8080/)" = market ]`, pod.Status.PodIP))

	require.Contains(t, s.yurtadm(t, "node", "remove", "market1"), "token "+token.ID+" still allows nodes to join")
	require.NoError(t, nat.Reconnect())
	api, _, _ := strings.Cut(nat.controlPlanes, ",")
	require.Equal(t, "403", s.requestAsNode(t, "market1", "GET", api, "/api/v1/services", ""))
	require.Contains(t, s.runOn(t, "market1", "! "+nat.joinCommand(token)), "was removed")
	s.yurtadm(t, "token", "delete", token.ID)
	require.NoError(t, market1.PowerOff())
	s.yurtadm(t, "pool", "delete", "markets")
}
