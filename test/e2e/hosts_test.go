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

func testAwkwardHosts(t *testing.T) {
	s := newSite(t, "cp1", "edge1", "edge2", "edge3")
	// A user whose sudo wants a password, and whose shell is talkative.
	s.on(t, "cp1", fmt.Sprintf(`useradd -m -G sudo -s /bin/bash ops; echo 'echo welcome' >~ops/.bashrc
		chpasswd <<'END'`+"\nops:%s\nEND", password))
	s.on(t, "cp1", `sed -i '/^PasswordAuthentication/d; 1i PasswordAuthentication yes' /etc/ssh/sshd_config; echo MaxSessions 4 >>/etc/ssh/sshd_config; rm -f /etc/ssh/sshd_config.d/*; systemctl restart ssh`)
	s.on(t, "edge1", `sed -i '/^Subsystem/d' /etc/ssh/sshd_config; systemctl restart ssh`)
	s.on(t, "edge2", `echo 'echo welcome' >/root/.bashrc; hostname Till-2.Shop`)
	file := s.write(t, "Clusterfile", fmt.Sprintf(`apiVersion: yurtadm.io/v1alpha1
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
`, checkout(t, "dist", "edge-v1.36.tar"), s.lab.Key(), s.lab.KnownHosts(), s.addresses("cp1"), password,
		s.addresses("edge1", "edge2"), checkout(t, "dist", "demo-v1.tar")))
	init := []string{"init", "-f", file}

	tell(t,
		chapter{"a second run is told who holds the lock", func(t *testing.T) {
			text, err := os.ReadFile(file)
			require.NoError(t, err)
			// No API server starts with this, so the next chapter also shows that it can be corrected.
			mistaken := s.write(t, "Mistaken", string(text)+"---\nkind: ClusterConfiguration\napiServer: {extraArgs: [{name: no-such-flag, value: x}]}\n")
			s.killAfter(t, stepEnd{id: "start-kubelet"}, []string{"init", "-f", mistaken}, func() { s.refused(t, init, "another run is changing this cluster: root on") })
		}},
		chapter{"a killed init goes on, with the same ranges", func(t *testing.T) {
			s.refused(t, append(init, "--pod-subnet", "10.200.0.0/16"), "is 10.208.0.0/22, not 10.200.0.0/16")
			for _, step := range []stepEnd{{id: "write-static-pods"}, {id: "upload-kubeadm-config"}, {id: "upload-yurt-node", hosts: 2}} {
				s.killAfter(t, step, init, func() {})
			}
			s.yurtadm(t, init...)
			s.connect(t)
			require.Equal(t, "edge1 till-2.shop", s.kubectl(t, "get", "nodes", "-l", "node-role.kubernetes.io/till", "-o", "jsonpath={.items[*].metadata.name}"))
			saved, err := os.ReadFile(filepath.Join(s.home, ".yurtadm/clusters/shops/Clusterfile"))
			require.NoError(t, err)
			require.NotContains(t, string(saved), "0123")
		}},
		chapter{"a pool's own image brings it a daemon of its own", func(t *testing.T) {
			require.Equal(t, "1", s.answer(t, "hello", "edge1"))
			s.requireCNI(t, "edge1", "1.8")
			s.requireCNI(t, "cp1", "1.9")
			require.Contains(t, s.yurtadm(t, init...), "Nothing was changed")
		}},
		chapter{"a large blob resumes by SFTP, and also arrives without it", func(t *testing.T) {
			const blobs = "cd /var/lib/yurtadm/store/blobs/sha256; "
			blob := s.on(t, "cp1", blobs+"ls -S | sed -n 1p")
			s.on(t, "cp1", blobs+fmt.Sprintf(`[ "$(stat -c %%s %s)" -ge $((16 << 20)) ]`, blob))
			refill := func() {
				s.yurtadm(t, "image", "add", "-f", file, checkout(t, "dist", "edge-v1.36.tar"))
				require.Equal(t, blob+"  -", s.on(t, "cp1", blobs+"sha256sum <"+blob))
				require.NotContains(t, s.on(t, "cp1", blobs+"ls -A"), ".part")
			}
			// Only an upload that resumes renames this very file, so that it has two links.
			partial := fmt.Sprintf(".%s.%.8[1]s.part", blob)
			s.on(t, "cp1", blobs+fmt.Sprintf("head -c 5M %[1]s >%[2]s; ln %[2]s ../../../resumed; rm %[1]s", blob, partial))
			refill()
			s.on(t, "cp1", blobs+"[ ../../../resumed -ef "+blob+" ] && rm ../../../resumed")

			s.on(t, "cp1", blobs+"rm /usr/lib/openssh/sftp-server "+blob)
			refill()
		}},
		chapter{"a second operator needs only the Clusterfile", func(t *testing.T) {
			other := &site{lab: s.lab, home: t.TempDir()}
			other.yurtadm(t, "join", "-f", file, "--pool", "two", "--hosts", s.addresses("edge3"))
			require.Empty(t, s.pods(t, named("hello"), onNode("edge3")))
			other.yurtadm(t, "upgrade", "-f", file, "--pool", "one", "--unpin", "--soak", "0")
			s.awaitPods(t, 0, named("hello"))
		}},
		chapter{"join refuses when the pod range is full", func(t *testing.T) {
			require.NoError(t, s.lab.AddHosts(t.Context(), "edge4"))
			s.refused(t, []string{"join", "-f", file, "--pool", "two", "--hosts", s.addresses("edge4")}, "10.208.0.0/22 has capacity for 4 nodes, but the cluster would have 5")
			s.on(t, "edge4", "test ! -e /etc/yurtadm")
		}},
	)
}

// stepEnd is the line with which yurtadm -v reports that a step has ended, on any number of hosts unless one is given.
type stepEnd struct {
	id    string
	hosts int
}

func (e stepEnd) in(output string) bool {
	pattern := `(?m)^ *[0-9.]+s  \[` + e.id + `\] `
	if e.hosts > 0 {
		pattern += fmt.Sprintf(".* on %d hosts?$", e.hosts)
	}
	return regexp.MustCompile(pattern).MatchString(output)
}

// requireStep runs yurtadm, which must succeed and take a step.
func (s *site) requireStep(t *testing.T, id string, args ...string) {
	t.Helper()
	require.True(t, stepEnd{id: id}.in(s.yurtadm(t, append(args, "-v")...)), "yurtadm did not take the step %s", id)
}

// killAfter is killWhen, and then waits until cp1 has let go of the lock.
func (s *site) killAfter(t *testing.T, step stepEnd, args []string, meanwhile func()) {
	s.killWhen(t, step, args, meanwhile)
	s.until(t, "cp1", "flock -n /run/yurtadm.lock true")
}

func (s *site) killWhen(t *testing.T, step stepEnd, args []string, meanwhile func()) {
	s.signalWhen(t, os.Kill, step, args, meanwhile)
}

// signalWhen runs yurtadm until it reports a step, calls meanwhile, and ends it with a signal.
func (s *site) signalWhen(t *testing.T, signal os.Signal, step stepEnd, args []string, meanwhile func()) (status int, stderr string) {
	cmd := s.command(t.Context(), checkout(t, "bin", "yurtadm"), append(slices.Clone(args), "-v")...)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	var said strings.Builder
	cmd.Stderr = io.MultiWriter(&said, t.Output())
	require.NoError(t, cmd.Start())
	reached := false
	for lines := bufio.NewScanner(stdout); !reached && lines.Scan(); {
		t.Log(lines.Text())
		reached = step.in(lines.Text())
	}
	require.True(t, reached, "yurtadm ended before the step %+v", step)
	meanwhile()
	require.NoError(t, cmd.Process.Signal(signal))
	require.Error(t, cmd.Wait())
	return cmd.ProcessState.ExitCode(), said.String()
}
