//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/test/lab"
)

func testGuestControlPlane(t *testing.T) {
	s := clusterfileSetup{newTestSetup(t)}
	s.hasGuests = true
	backup := filepath.Join(s.home, "shops.backup")
	runInOrder(t,
		subtest{"init", func(t *testing.T) {
			s.addGuest(t, "cp1", lab.Guest{Debian: 13, MemoryMiB: 3072})
			s.writeFile(t, "cp1.files", s.listFilesAndUnits(t, "cp1"))
			s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "demo-v1.tar")))
			s.connect(t)
		}},
		subtest{"backup and restore", func(t *testing.T) {
			s.kubectl(t, "create", "configmap", "in-time")
			s.yurtadm(t, "backup", "-o", backup, "--overwrite")
			s.kubectl(t, "delete", "configmap", "in-time")
			s.kubectl(t, "create", "configmap", "too-late")
			s.yurtadm(t, "restore", backup, "--yes")
			s.connect(t)
			require.Equal(t, "configmap/in-time\n", s.kubectl(t, "get", "configmap/in-time", "configmap/too-late", "--ignore-not-found", "-o", "name"))
			s.awaitHealthy(t)
		}},
		subtest{"reset", func(t *testing.T) {
			s.yurtadm(t, "reset", "--all", "--yes")
			s.requireClean(t, "cp1")
			require.Equal(t, s.run(t, "", "cat", filepath.Join(s.home, "cp1.files")), s.listFilesAndUnits(t, "cp1"))
			require.Empty(t, s.runOn(t, "cp1", "ls /sys/fs/cgroup /sys/class/net | grep 'kube\\|yurt\\|veth' || true"))
		}},
	)
}

func testArm64(t *testing.T) {
	g := newGuestSuite(t, "intel")
	runInOrder(t,
		subtest{"an arm64 guest and an amd64 host join one pool", func(t *testing.T) {
			const noExtraYAML = ""
			g.createCluster(t, noExtraYAML)
			g.addGuest(t, "arm", lab.Guest{Debian: 13, Arch: "arm64"})
			g.yurtadm(t, "join", "--pool", "mixed", "--hosts", g.addresses("intel", "arm"))
			require.Equal(t, "arm64", g.node(t, "arm").Status.NodeInfo.Architecture)
		}},
		subtest{"each architecture runs its own version of a daemon", func(t *testing.T) {
			// The image store gets version 2 through a pool without nodes.
			g.yurtadm(t, "pool", "create", "spare")
			g.yurtadm(t, "upgrade", "--pool", "spare", "--image", repoPath(t, "dist", "demo-v2.tar"))
			g.kubectl(t, "-n", "kube-system", "patch", "uniteddaemonset", "hello", "--type=json", "-p", `[{"op": "add", "path": "/spec/subsets/0", "value": {
				"name": "arm64", "nodeSelector": {"matchLabels": {"kubernetes.io/arch": "arm64"}},
				"patch": {"spec": {"containers": [{"name": "hello", "image": "yurtadm.local/hello:2"}]}}}}]`)
			eventually(t, g.timeout(3*time.Minute), func() error {
				if pods := g.pods(t, withAppName("hello"), onNode("arm")); len(pods) != 1 || !strings.Contains(pods[0].Spec.Containers[0].Image, "hello:2") {
					return errors.New("arm does not have version 2 yet")
				}
				return nil
			})
			for node, want := range map[string]string{"intel": "1", "arm": "2"} {
				pod := g.awaitPods(t, 1, withAppName("hello"), onNode(node))[0]
				for _, from := range []string{"intel", "arm"} {
					require.Equal(t, want, g.runOn(t, from, fmt.Sprintf("curl -sSf -m 10 http://%s:8080/", pod.Status.PodIP)))
				}
			}
			g.awaitHealthy(t)
		}},
	)
}
