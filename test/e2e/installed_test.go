//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// testInstalled creates a cluster with each build of yurtadm, from the host "laptop", which has no checkout.
func testInstalled(t *testing.T) {
	const module = "github.com/yurtadm/yurtadm"
	bin := t.TempDir()
	build := func(program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Stderr = repoPath(t), t.Output()
		cmd.Env = append(os.Environ(), "GOBIN="+bin, "GOPRIVATE="+module,
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repoPath(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		out, err := cmd.Output()
		require.NoError(t, err)
		return strings.TrimSpace(string(out))
	}
	commit := build("git", "rev-parse", "--short=12", "HEAD")
	build("go", "install", module+"/cmd/yurtadm@"+commit)
	build("make", "release-programs", "VERSION=v0.0.1", "PLATFORMS=linux/"+runtime.GOARCH)

	s := newTestSetup(t, "laptop", "cp1", "cp2")
	for from, to := range map[string]string{
		repoPath(t, "dist", "release", "yurtadm_0.0.1_"+runtime.GOARCH+".deb"): "yurtadm.deb", filepath.Join(bin, "yurtadm"): "yurtadm",
		repoPath(t, "dist", "edge-v1.36.tar"): "edge.tar", s.lab.Key(): ".ssh/id_ed25519", s.lab.KnownHosts(): ".ssh/known_hosts",
	} {
		require.NoError(t, s.lab.Host("laptop").Put(from, "/root/"+to))
	}
	s.runOn(t, "laptop", "dpkg -i /root/yurtadm.deb; test -s /usr/share/bash-completion/completions/yurtadm")
	for _, b := range []struct{ program, version, host string }{{"/usr/bin/yurtadm", "v0.0.1", "cp1"}, {"/root/yurtadm", commit, "cp2"}} {
		yurtadm := "HOME=/root " + b.program
		require.Contains(t, s.runOn(t, "laptop", yurtadm+" version"), b.version)
		s.runOn(t, "laptop", yurtadm+" init --image /root/edge.tar --name "+b.host+" --control-plane "+s.addresses(b.host))
		require.Contains(t, s.runOn(t, "laptop", yurtadm+" status --cluster "+b.host), "Nothing is wrong.")
	}
}
