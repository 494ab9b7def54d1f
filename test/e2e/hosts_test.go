//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const password = `0123 $(it's) "x"`

// testAwkwardHosts tests hosts with unusual SSH, sudo, shell and hostname settings.
func testAwkwardHosts(t *testing.T) {
	s := newTestSetup(t, "cp1", "edge1", "edge2", "edge3")
	// A user who needs a password for sudo, and whose shell prints a greeting.
	s.runOn(t, "cp1", fmt.Sprintf(`useradd -m -G sudo -s /bin/bash ops; echo 'echo welcome' >~ops/.bashrc
		chpasswd <<'END'`+"\nops:%s\nEND", password))
	s.runOn(t, "cp1", `sed -i '/^PasswordAuthentication/d; 1i PasswordAuthentication yes' /etc/ssh/sshd_config; echo MaxSessions 4 >>/etc/ssh/sshd_config; rm -f /etc/ssh/sshd_config.d/*; systemctl restart ssh`)
	s.runOn(t, "edge1", `sed -i '/^Subsystem/d' /etc/ssh/sshd_config; systemctl restart ssh`)
	s.runOn(t, "edge2", `echo 'echo welcome' >/root/.bashrc; hostname Till-2.Shop`)
	file := s.writeFile(t, "Clusterfile", fmt.Sprintf(`apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec:
  image: %s
  networking: {podSubnet: 10.208.0.0/22}
  ssh: {pk: %s, knownHosts: %s}
  hosts:
  - {ips: [%s], roles: [master], ssh: {user: ops, passwd: %q}}
  - {ips: [%s], roles: [node], pool: one, labels: {node-role.kubernetes.io/till: ""}}
  pools:
  - {name: one, image: %s}
`, repoPath(t, "dist", "edge-v1.36.tar"), s.lab.Key(), s.lab.KnownHosts(), s.addresses("cp1"), password,
		s.addresses("edge1", "edge2"), repoPath(t, "dist", "demo-v1.tar")))
	init := []string{"init", "-f", file}

	runInOrder(t,
		subtest{"a second run reports who holds the lock", func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			// The API server fails to start with this flag, so the next subtest also shows that the Clusterfile can be corrected.
			invalidFile := s.writeFile(t, "Mistaken", string(text)+"---\nkind: ClusterConfiguration\napiServer: {extraArgs: [{name: no-such-flag, value: x}]}\n")
			s.killAndAwaitUnlock(t, stepEnd{id: "start-kubelet"}, []string{"init", "-f", invalidFile}, func() { s.requireFailure(t, init, "another run is changing this cluster: root on") })
		}},
		subtest{"a killed init resumes, with the same subnets", func(t *testing.T) {
			s.requireFailure(t, append(init, "--pod-subnet", "10.200.0.0/16"), "is 10.208.0.0/22, not 10.200.0.0/16")
			for _, step := range []stepEnd{{id: "write-static-pods"}, {id: "upload-kubeadm-config"}, {id: "upload-yurt-node", hosts: 2}} {
				s.killAndAwaitUnlock(t, step, init, func() {})
			}
			s.yurtadm(t, init...)
			s.connect(t)
			require.Equal(t, "edge1 till-2.shop", s.kubectl(t, "get", "nodes", "-l", "node-role.kubernetes.io/till", "-o", "jsonpath={.items[*].metadata.name}"))
			saved, err := os.ReadFile(filepath.Join(s.home, ".yurtadm/clusters/shops/Clusterfile"))
			require.NoError(t, err)
			require.NotContains(t, string(saved), "0123")
		}},
		subtest{"a pool's own image adds a daemon to that pool", func(t *testing.T) {
			// demo-v1.tar adds version 1 of the example daemon "hello", and has older CNI plugins than the edge image.
			require.Equal(t, "1", s.servedVersion(t, "hello", "edge1"))
			s.requireCNIPluginVersion(t, "edge1", "1.8")
			s.requireCNIPluginVersion(t, "cp1", "1.9")
			require.Contains(t, s.yurtadm(t, init...), "Nothing was changed")
		}},
		subtest{"a large blob resumes by SFTP, and is also uploaded without SFTP", func(t *testing.T) {
			const blobs = "cd /var/lib/yurtadm/store/blobs/sha256; "
			blob := s.runOn(t, "cp1", blobs+"ls -S | sed -n 1p")
			s.runOn(t, "cp1", blobs+fmt.Sprintf(`[ "$(stat -c %%s %s)" -ge $((16 << 20)) ]`, blob))
			uploadAgain := func() {
				s.yurtadm(t, "image", "add", "-f", file, repoPath(t, "dist", "edge-v1.36.tar"))
				require.Equal(t, blob+"  -", s.runOn(t, "cp1", blobs+"sha256sum <"+blob))
				require.NotContains(t, s.runOn(t, "cp1", blobs+"ls -A"), ".part")
			}
			// Only a resumed upload renames this partial file, so the hard link shows whether it resumed.
			partial := fmt.Sprintf(".%s.%.8[1]s.part", blob)
			s.runOn(t, "cp1", blobs+fmt.Sprintf("head -c 5M %[1]s >%[2]s; ln %[2]s ../../../resumed; rm %[1]s", blob, partial))
			uploadAgain()
			s.runOn(t, "cp1", blobs+"[ ../../../resumed -ef "+blob+" ] && rm ../../../resumed")

			s.runOn(t, "cp1", blobs+"rm /usr/lib/openssh/sftp-server "+blob)
			uploadAgain()
		}},
		subtest{"a second operator needs only the Clusterfile", func(t *testing.T) {
			other := &testSetup{lab: s.lab, home: t.TempDir()}
			other.yurtadm(t, "join", "-f", file, "--pool", "two", "--hosts", s.addresses("edge3"))
			require.Empty(t, s.pods(t, withAppName("hello"), onNode("edge3")))
			other.yurtadm(t, "upgrade", "-f", file, "--pool", "one", "--unpin", "--soak", "0")
			s.awaitPods(t, 0, withAppName("hello"))
		}},
		subtest{"join fails when the pod subnet is full", func(t *testing.T) {
			require.NoError(t, s.lab.AddHosts(t.Context(), "edge4"))
			s.requireFailure(t, []string{"join", "-f", file, "--pool", "two", "--hosts", s.addresses("edge4")}, "10.208.0.0/22 has capacity for 4 nodes, but the cluster would have 5")
			s.runOn(t, "edge4", "test ! -e /etc/yurtadm")
		}},
	)
}

// stepEnd matches the line that yurtadm -v prints when a step finishes. If hosts is 0, any number of hosts matches.
type stepEnd struct {
	id    string
	hosts int
}

func (e stepEnd) matches(output string) bool {
	pattern := `(?m)^ *[0-9.]+s  \[` + e.id + `\] `
	if e.hosts > 0 {
		pattern += fmt.Sprintf(".* on %d hosts?$", e.hosts)
	}
	return regexp.MustCompile(pattern).MatchString(output)
}

// requireStep runs yurtadm, which must succeed and run the step with this id.
func (s *testSetup) requireStep(t *testing.T, id string, args ...string) {
	t.Helper()
	require.True(t, stepEnd{id: id}.matches(s.yurtadm(t, append(args, "-v")...)), "yurtadm did not run the step %s", id)
}

// killAndAwaitUnlock calls killAfterStep, and then waits until the cluster lock on cp1 is released.
func (s *testSetup) killAndAwaitUnlock(t *testing.T, step stepEnd, args []string, beforeSignal func()) {
	s.killAfterStep(t, step, args, beforeSignal)
	s.awaitScript(t, "cp1", "flock -n /run/yurtadm.lock true")
}

func (s *testSetup) killAfterStep(t *testing.T, step stepEnd, args []string, beforeSignal func()) {
	s.signalAfterStep(t, os.Kill, step, args, beforeSignal)
}

// signalAfterStep runs yurtadm until it reports a step, calls beforeSignal, and then sends the signal.
func (s *testSetup) signalAfterStep(t *testing.T, signal os.Signal, step stepEnd, args []string, beforeSignal func()) (status int, stderr string) {
	cmd := s.command(t.Context(), repoPath(t, "bin", "yurtadm"), append(slices.Clone(args), "-v")...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var errOutput strings.Builder
	cmd.Stderr = io.MultiWriter(&errOutput, t.Output())
	require.NoError(t, cmd.Start())
	reached := false
	for lines := bufio.NewScanner(stdout); !reached && lines.Scan(); {
		t.Log(lines.Text())
		reached = step.matches(lines.Text())
	}
	require.True(t, reached, "yurtadm exited before the step %+v", step)
	beforeSignal()
	require.NoError(t, cmd.Process.Signal(signal))
	require.Error(t, cmd.Wait())
	return cmd.ProcessState.ExitCode(), errOutput.String()
}
