//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// teamSuite is a cluster with an image key and the pools shop-a and shop-b. Only its own operator has an SSH key.
type teamSuite struct{ *testSetup }

func testTeam(t *testing.T) {
	s := teamSuite{newTestSetup(t, "cp1", "cp2", "cp3", "edge1", "edge2")}
	runInOrder(t,
		subtest{"a cluster with an image key", s.create},
		subtest{"a releaser for one shop ships an image and undoes it", s.releaserShipsToOneShop},
		subtest{"a viewer sees what an administrator sees", s.viewerSeesTheSame},
		subtest{"an administrator's upload resumes without SSH", s.uploadResumes},
		subtest{"runs with and without SSH exclude each other", s.runsExcludeEachOther},
		subtest{"a pipeline ships from Git", func(t *testing.T) {
			s.pipelineShipsFromGit(t, s.path("ci.conf"), s.path("demo-v1.tar"), s.path("demo-v2.tar"))
		}},
		subtest{"a removed user stays removed after a restore", s.removalSurvivesRestore},
	)
}

func (s teamSuite) path(name string) string { return filepath.Join(s.home, name) }

// teamUser is a user with an empty home directory, and so without an SSH key.
type teamUser struct {
	*testSetup
}

func (s teamSuite) as(t *testing.T, user string) teamUser {
	return teamUser{&testSetup{lab: s.lab, home: t.TempDir(), kubeconfig: s.path(user + ".conf")}}
}

func (u teamUser) args(args ...string) []string { return append(args, "--kubeconfig", u.kubeconfig) }

func (s teamSuite) create(t *testing.T) {
	s.yurtadm(t, "image", "keygen", s.path("site"))
	for _, name := range []string{"demo-v1.tar", "demo-v2.tar"} {
		s.run(t, "", "cp", repoPath(t, "dist", name), s.path(name))
		s.yurtadm(t, "image", "sign", s.path(name), "--key", s.path("site.key"))
	}
	s.yurtadm(t, s.initArgs(t, "--image", s.path("demo-v1.tar"), "--image-key", s.path("site.pub"))...)
	s.connect(t)
	for shop, host := range map[string]string{"a": "edge1", "b": "edge2"} {
		s.yurtadm(t, "pool", "create", "shop-"+shop, "--labels", "shop="+shop)
		s.yurtadm(t, "join", "--pool", "shop-"+shop, "--hosts", s.addresses(host))
	}
	for user, flags := range map[string]string{"alice": "--role releaser --pool-selector shop=a", "victor": "--role viewer", "ci": "--role admin"} {
		s.writeFile(t, user+".conf", s.yurtadmOutput(t, append([]string{"user", "add", user}, strings.Fields(flags)...)...))
	}
	s.awaitHealthy(t)
}

func (s teamSuite) releaserShipsToOneShop(t *testing.T) {
	alice, signed := s.as(t, "alice"), s.path("demo-v2.tar")
	alice.requireFailure(t, alice.args("upgrade", "--pool", "shop-b", "--image", signed), "pool shop-b", `"release pools"`, "shop=a")
	alice.requireFailure(t, alice.args("upgrade", "--pool", "shop-a", "--image", repoPath(t, "dist", "demo-v2.tar")), "requires a signature by the cluster's image key")
	alice.requireFailure(t, alice.args("upgrade", "--pool", "shop-a", "--daemon", "hello", "--set", "hello=example.com/web:7"), `"release unsignedcontent"`)
	for _, direct := range []string{"-n kube-system annotate uniteddaemonset hello a=b", "-n kube-system get secret yurtadm-cluster", "label nodepool shop-b shop=a --overwrite", "run own --image example.com/web:7"} {
		out, err := alice.command(t.Context(), kubectlProgram(t), strings.Fields(direct)...).CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "Forbidden")
	}
	require.Equal(t, []int{http.StatusForbidden, http.StatusForbidden, http.StatusConflict, http.StatusUnauthorized}, []int{
		s.callStore(t, alice, http.MethodPut, "/yurtadm/management/v1/index"),
		s.callStore(t, alice, http.MethodGet, "/yurtadm/management/v1/blobs/"+s.status(t).Image.Digest),
		s.callStore(t, alice, http.MethodPatch, "/yurtadm/management/v1/blobs/"+s.status(t).Image.Digest),
		s.callStore(t, alice, http.MethodPost, "/v2/store/blobs/uploads/"),
	})

	alice.yurtadm(t, alice.args("upgrade", "--pool", "shop-a", "--image", signed, "--soak", "0")...)
	require.Equal(t, []string{"2", "1"}, s.servedVersions(t, "hello", "edge1", "edge2"))
	s.requireCNIPluginVersion(t, "edge1", "1.9") // demo-v2 has version 1.9 of the CNI plugins, and demo-v1 has 1.8.
	require.Equal(t, "demo-v2", s.status(t).image("shop-a"))
	alice.yurtadm(t, alice.args("rollout", "undo", "--pool", "shop-a")...)
	require.Equal(t, []string{"1", "1"}, s.servedVersions(t, "hello", "edge1", "edge2"))
	s.requireCNIPluginVersion(t, "edge1", "1.8")

	history := s.yurtadmOutput(t, "history", "--pool", "shop-a")
	require.True(t, hasLineWithAll(history, "alice", "demo-v2", "succeeded", "yurtadm upgrade"), history)
	require.True(t, hasLineWithAll(history, "alice", "rollout undo"), history)
	require.Contains(t, s.yurtadmOutput(t, "rollout", "history", "--pool", "shop-a", "--daemon", "hello"), "alice")
	var audited []string
	for _, host := range []string{"cp1", "cp2", "cp3"} {
		audited = append(audited, s.runOn(t, host, "grep yurtadm-users:alice /var/log/yurtadm-audit/audit.log || true"))
	}
	require.True(t, hasLineWithAll(strings.Join(audited, "\n"), "impersonatedUser", `"resource":"uniteddaemonsets"`), "the audit log does not show the releaser's change")
	alice.yurtadm(t, alice.args("upgrade", "--pool", "shop-a", "--unpin")...)
}

// callStore sends a request with a user's credential to the image store's port, and returns the status code.
func (s teamSuite) callStore(t *testing.T, user teamUser, method, path string) int {
	config, err := clientcmd.BuildConfigFromFlags("", user.kubeconfig)
	require.NoError(t, err)
	config.Dial, config.Proxy = s.lab.DialContext, func(*http.Request) (*url.URL, error) { return nil, nil }
	httpClient, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(t.Context(), method, "https://"+s.addresses("cp1")+":7447"+path, nil)
	require.NoError(t, err)
	request.Header.Set("Upload-Offset", "0")
	response, err := httpClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func (s teamSuite) viewerSeesTheSame(t *testing.T) {
	s.awaitHealthy(t)
	victor := s.as(t, "victor")
	for _, command := range []string{"pool list", "rollout status", "rollout status --pool shop-a", "rollout history --pool shop-a", "history", "image list --store", "user list"} {
		require.Equal(t, s.yurtadmOutput(t, strings.Fields(command)...), victor.yurtadmOutput(t, victor.args(strings.Fields(command)...)...), command)
	}
	withSSH, seen := s.status(t), victor.status(t, victor.args()...)
	require.Equal(t, s.as(t, "ci").status(t, "--kubeconfig", s.path("ci.conf")), seen)
	require.Len(t, seen.Findings, 1)
	require.Equal(t, "HostsNotChecked", seen.Findings[0].Code)
	seen.Findings, seen.Etcd = withSSH.Findings, withSSH.Etcd
	require.Equal(t, withSSH, seen)
	victor.yurtadm(t, victor.args("status", "--exit-code")...)
	for _, command := range []string{"backup -o " + filepath.Join(victor.home, "backup"), "kubeconfig", "config export"} {
		victor.requireFailure(t, victor.args(strings.Fields(command)...), "yurtadm-admin")
	}
}

func (s teamSuite) uploadResumes(t *testing.T) {
	const size, partialFiles = 300 << 20, "/var/lib/yurtadm/store/blobs/sha256/*.upload-*"
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	require.NoError(t, files.WriteHeader(&tar.Header{Name: "noise", Size: size, Mode: 0o644}))
	_, err := io.CopyN(files, rand.Reader, size)
	require.NoError(t, errors.Join(err, files.Close()))
	ci := s.as(t, "ci")
	add := ci.args("image", "add", writeImage(t, filepath.Join(ci.home, "noise.tar"), "example.com/noise:1", newLayer(t, archive.Bytes()), v1.Config{}))

	// With a delay, the upload takes long enough to be interrupted.
	undo, err := s.lab.Delay(40 * time.Millisecond)
	require.NoError(t, err)
	first := ci.start(t, add...)
	first.await(t, func() error {
		if s.runOn(t, "cp1", "find "+partialFiles+" -size +200M 2>/dev/null || true") == "" {
			return errors.New("less than 200 MiB have arrived")
		}
		return nil
	})
	require.NoError(t, errors.Join(first.Process.Kill(), undo()))
	received := func() (count int) {
		_, err := fmt.Sscan(s.runOn(t, "cp1", "cat /sys/class/net/eth0/statistics/rx_bytes"), &count)
		require.NoError(t, err)
		return count
	}
	before := received()
	ci.yurtadm(t, add...)
	t.Logf("the second run sent at most %d of %d MiB", (received()-before)>>20, size>>20)
	require.Less(t, received()-before, size/2)
	require.Empty(t, s.runOn(t, "cp1", "ls "+partialFiles+" 2>/dev/null || true"))
	require.Contains(t, s.yurtadmOutput(t, "image", "list", "--store"), "example.com/noise:1")
	ci.yurtadm(t, ci.args("image", "rm", "--store", "example.com/noise:1")...)
	ci.yurtadm(t, ci.args("token", "delete", strings.TrimSpace(ci.yurtadmOutput(t, ci.args("token", "create", "--pool", "shop-a")...)))...)
}

func (s teamSuite) runsExcludeEachOther(t *testing.T) {
	s.yurtadm(t, "pool", "create", "empty")
	file := s.export(t)
	file.Spec.Pools = slices.DeleteFunc(file.Spec.Pools, func(pool exportedPool) bool { return pool.Name == "empty" })
	prune, ci := []string{"apply", "-f", s.saveClusterfile(t, file), "--prune"}, s.as(t, "ci")
	// A run holds the lock while it waits for confirmation.
	holdLock := func(holder *testSetup, args []string, meanwhile func()) {
		waiting, terminal := holder.startOnTerminal(t, args...)
		waiting.awaitOutput(t, "[y/N]")
		meanwhile()
		_, err := terminal.WriteString("n\n")
		require.NoError(t, err)
		waiting.awaitExit(t, time.Minute)
	}
	holdLock(s.testSetup, prune, func() { ci.requireFailure(t, ci.args(prune...), "another run is changing this cluster") })
	holdLock(ci.testSetup, ci.args(prune...), func() { s.requireFailure(t, prune, "another run is changing this cluster") })
	ci.yurtadm(t, ci.args(append(prune, "--yes")...)...)
	require.NotContains(t, s.yurtadmOutput(t, "pool", "list"), "empty")
}

func (s teamSuite) removalSurvivesRestore(t *testing.T) {
	saved, alice, victor := filepath.Join(t.TempDir(), "shops.backup"), s.as(t, "alice"), s.as(t, "victor")
	s.kubectl(t, "create", "clusterrolebinding", "extra", "--clusterrole", "view", "--serviceaccount", "yurtadm-users:alice")
	s.yurtadm(t, "backup", "-o", saved)
	alice.yurtadm(t, alice.args("pool", "list")...)
	s.yurtadm(t, "user", "remove", "alice")
	removed := time.Now()
	isRefused := func() error {
		if alice.command(t.Context(), kubectlProgram(t), "get", "nodes").Run() == nil {
			return errors.New("the removed user still has access")
		}
		return nil
	}
	eventually(t, 10*time.Second, isRefused)
	t.Logf("refused %s after the removal", time.Since(removed).Round(100*time.Millisecond))
	require.Equal(t, http.StatusUnauthorized, s.callStore(t, alice, http.MethodGet, "/yurtadm/management/v1/queries/status"))

	s.yurtadm(t, "restore", saved, "--yes")
	s.connect(t)
	require.NoError(t, isRefused())
	users := victor.yurtadmOutput(t, victor.args("user", "list")...)
	require.Contains(t, users, "victor")
	require.NotContains(t, users, "alice")
}
