//go:build e2e

package e2e

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

const conformanceFocus = `(Daemon set|\] DNS should|Networking Granular Checks: Pods).*\[Conformance\]`

func testConformance(t *testing.T) {
	built := runRepoScript(t, "pack-conformance.sh")
	suite := filepath.Join(built, "e2e.test")
	s := newTestSetup(t, "cp1", "edge1", "edge2")
	runChapters(t,
		chapter{"a cluster gets the test images", func(t *testing.T) {
			s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar"), "one edge1 edge2"))
			s.connect(t)
			files, err := os.ReadFile(filepath.Join(built, "agnhost.tar"))
			require.NoError(t, err)
			layer := newLayer(t, files)
			for _, ref := range regexp.MustCompile(`\S+/e2e-test-images/(agnhost|glibc-dns-testing):\S+`).FindAllString(s.run(t, "", suite, "--list-images"), -1) {
				config := v1.Config{Env: []string{"PATH=/usr/bin:/bin"}, Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}
				s.yurtadm(t, "image", "add", writeImage(t, filepath.Join(t.TempDir(), "image.tar"), ref, layer, config))
			}
		}},
		chapter{"Kubernetes' own tests pass", func(t *testing.T) {
			var out strings.Builder
			cmd := s.command(t.Context(), suite, "--kubeconfig", s.kubeconfig, "--kubectl-path", kubectlProgram(t),
				"--ginkgo.focus", conformanceFocus, "--ginkgo.no-color", "--ginkgo.fail-on-empty", "--ginkgo.silence-skips")
			cmd.Stdout = io.MultiWriter(&out, t.Output())
			cmd.Stderr = cmd.Stdout
			require.NoError(t, cmd.Run())
			require.Regexp(t, `SUCCESS! -- 19 Passed`, out.String())
		}},
	)
}
