//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

func testConformance(t *testing.T) {
	built := runRepoScript(t, "pack-conformance.sh")
	suite := filepath.Join(built, "e2e.test")
	s := newTestSetup(t, "cp1", "edge1", "edge2")
	passes := func(name, focus string, tests int) subtest {
		return subtest{name + " pass Kubernetes' own tests", func(t *testing.T) {
			var out strings.Builder
			// The lab's kernel may have no SCTP.
			cmd := s.command(t.Context(), filepath.Join(built, "ginkgo"), "--procs=4", "--focus", focus, "--skip", "SCTPConnectivity", "--timeout=1h",
				"--no-color", "--fail-on-empty", "--silence-skips", suite, "--", "--kubeconfig", s.kubeconfig, "--kubectl-path", kubectlProgram(t))
			cmd.Stdout = io.MultiWriter(&out, t.Output())
			cmd.Stderr = cmd.Stdout
			require.NoError(t, cmd.Run())
			require.Contains(t, out.String(), fmt.Sprintf("SUCCESS! -- %d Passed", tests))
		}}
	}
	runInOrder(t,
		subtest{"a cluster gets the test images", func(t *testing.T) {
			const poolAndHosts = "one edge1 edge2"
			s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar"), poolAndHosts))
			s.connect(t)
			files, err := os.ReadFile(filepath.Join(built, "agnhost.tar"))
			require.NoError(t, err)
			layer := newLayer(t, files)
			for _, ref := range regexp.MustCompile(`\S+/e2e-test-images/(agnhost|glibc-dns-testing):\S+`).FindAllString(s.run(t, "", suite, "--list-images"), -1) {
				config := v1.Config{Env: []string{"PATH=/usr/bin:/bin"}, Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}
				s.yurtadm(t, "image", "add", writeImage(t, filepath.Join(t.TempDir(), "image.tar"), ref, layer, config))
			}
		}},
		passes("Services", `\[sig-network\] Services .*\[Conformance\]`, 15),
		passes("Endpoints and EndpointSlices", `\[sig-network\] Endpoint.*\[Conformance\]`, 9),
		passes("DNS and pod networking", `(\] DNS should|Networking Granular Checks: Pods).*\[Conformance\]`, 12),
		passes("NetworkPolicy", `\[sig-network\] Netpol `, 47),
		passes("DaemonSets", `Daemon set.*\[Conformance\]`, 7),
	)
}
