package hubcache

import (
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// files has contents by path in the cache. While yurthub replaces a file or a directory, it keeps the old one as a
// backup with the prefix "tmp_".
type files map[string]string

func (f files) write(t *testing.T, dir string) {
	for name, content := range f {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}
}

func readFiles(t *testing.T, dir string) files {
	found := files{}
	require.NoError(t, walk(dir, func(path string, entry fs.DirEntry) error {
		if entry.IsDir() {
			return nil
		}
		data, err := os.ReadFile(path)
		found[strings.TrimPrefix(path, dir+"/")] = string(data)
		return err
	}))
	return found
}

const webPod = `{"metadata": {"name": "web", "uid": "1"}, "status": {"resourceClaimStatuses": [{"resourceClaimName": "web-gpu"}]}, "spec": {
	"serviceAccountName": "reader", "imagePullSecrets": [{"name": "pull"}],
	"containers": [{"envFrom": [{"configMapRef": {"name": "env"}}]}],
	"volumes": [{"name": "scratch", "ephemeral": {}}, {"persistentVolumeClaim": {"claimName": "data"}}]}}`

func neededFiles() files {
	return files{
		"kubelet/pods.v1.core/shop/web":                            webPod,
		"kubelet/secrets.v1.core/shop/pull":                        "{}",
		"kubelet/secrets.v1.core/storage/login":                    "{}",
		"kubelet/configmaps.v1.core/shop/env":                      "{}",
		"kubelet/serviceaccounts.v1.core/shop/reader":              "{}",
		"kubelet/resourceclaims.v1.resource.k8s.io/shop/web-gpu":   "{}",
		"kubelet/persistentvolumeclaims.v1.core/shop/web-scratch":  "{}",
		"kubelet/persistentvolumeclaims.v1.core/shop/data":         `{"spec": {"volumeName": "disk"}}`,
		"kubelet/persistentvolumes.v1.core/disk":                   `{"spec": {"csi": {"nodeStageSecretRef": {"namespace": "storage", "name": "login"}}}}`,
		"kubelet/volumeattachments.v1.storage.k8s.io/csi-1":        `{"spec": {"source": {"persistentVolumeName": "disk"}}}`,
		"kubelet/services.v1.core/shop/other":                      "{}",
		"kubelet/leases.v1.coordination.k8s.io/kube-node-lease/n1": "{}",
		"yurthub/configmaps.v1.core/kube-system/yurt-hub-cfg":      "{}",
		"_internal/restmapper/cache-crd-restmapper.conf":           "",
		"version": "{}",
	}
}

func newCollector(t *testing.T, content files) *Collector {
	c := &Collector{Dir: t.TempDir(), PodsDir: t.TempDir(), Node: "n1", Online: func() bool { return false }, Log: slog.New(slog.DiscardHandler)}
	content.write(t, c.Dir)
	return c
}

func runPasses(t *testing.T, c *Collector, n int) {
	for range n {
		require.NoError(t, c.pass(t.Context()))
	}
}

func TestOnlyUnusedObjectsAreRemovedAlsoOffline(t *testing.T) {
	all := neededFiles()
	maps.Copy(all, files{
		"kubelet/events.v1.core/shop/web.1":                 "{}",
		"kube-proxy/events.v1.events.k8s.io/default/n1.1":   "{}",
		"kubelet/secrets.v1.core/shop/old":                  "{}",
		"kubelet/secrets.v1.core/gone/pull":                 "{}",
		"kubelet/configmaps.v1.core/shop/old":               "{}",
		"kubelet/persistentvolumeclaims.v1.core/shop/old":   `{"spec": {"volumeName": "old-disk"}}`,
		"kubelet/persistentvolumes.v1.core/old-disk":        "{}",
		"kubelet/volumeattachments.v1.storage.k8s.io/csi-2": `{"spec": {"source": {"persistentVolumeName": "old-disk"}}}`,
	})
	c := newCollector(t, all)
	runPasses(t, c, 1)
	require.Equal(t, all, readFiles(t, c.Dir), "a pod that needs an object may be cached just after it")
	runPasses(t, c, 3)
	require.Equal(t, neededFiles(), readFiles(t, c.Dir))
	require.NoDirExists(t, filepath.Join(c.Dir, "kubelet/secrets.v1.core/gone"))
}

func TestSecretsStayWhileListOfPodsIsIncomplete(t *testing.T) {
	for name, content := range map[string]files{
		"no pods":        {},
		"being replaced": {"kubelet/pods.v1.core/a/b": "{}", "kubelet/tmp_pods.v1.core/shop/web": webPod},
		"being updated":  {"kubelet/pods.v1.core/shop/tmp_web": webPod},
		"partial":        {"kubelet/pods.v1.core/a/b": "{}", "kubelet/pods.v1.core/shop/web": webPod[:20]},
	} {
		content["kubelet/secrets.v1.core/shop/pull"] = "{}"
		c := newCollector(t, content)
		runPasses(t, c, 3)
		require.Equal(t, content, readFiles(t, c.Dir), name)
	}
}

func TestFailedWriteIsUndone(t *testing.T) {
	c := newCollector(t, files{"kubelet/pods.v1.core/shop/web": "", "kubelet/pods.v1.core/shop/tmp_web": webPod, "coredns/services.v1.core/a/b": ""})
	runPasses(t, c, 2)
	require.Equal(t, files{"kubelet/pods.v1.core/shop/web": webPod}, readFiles(t, c.Dir))
}

// serve answers every request of an online collector with one body, and returns the requests.
func serve(t *testing.T, c *Collector, status int, body string) chan string {
	requests := make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.UserAgent() + " " + r.URL.Path + " " + r.URL.Query().Get("fieldSelector")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	c.Hub = Server{URL: server.URL, Transport: server.Client().Transport}
	c.API, c.Online = c.Hub, func() bool { return true }
	return requests
}

func TestLostObjectIsReadAgainWithBackoff(t *testing.T) {
	content := neededFiles()
	delete(content, "kubelet/configmaps.v1.core/shop/env")
	c := newCollector(t, content)
	const webPodUID = "1"
	require.NoError(t, os.Mkdir(filepath.Join(c.PodsDir, webPodUID), 0o700))
	requests := serve(t, c, http.StatusNotFound, "{}")
	runPasses(t, c, 10)
	require.Len(t, requests, 4)
	require.Equal(t, "kubelet /api/v1/namespaces/shop/configmaps/env ", <-requests)
}

func TestPodIsRemovedOnlyIfAPIConfirmsItsDeletion(t *testing.T) {
	for _, response := range []struct {
		status int
		body   string
		kept   bool
	}{
		{http.StatusOK, `{"kind": "PodList", "items": []}`, false},
		{http.StatusOK, `{"kind": "PodList", "items": [{}]}`, true},
		{http.StatusForbidden, `{"kind": "Status"}`, true},
	} {
		c := newCollector(t, neededFiles())
		requests := serve(t, c, response.status, response.body)
		runPasses(t, c, 2)
		require.Len(t, requests, 1)
		require.Equal(t, "yurt-node /api/v1/namespaces/shop/pods spec.nodeName=n1,metadata.name=web", <-requests)
		require.Equal(t, response.kept, exists(filepath.Join(c.Dir, "kubelet/pods.v1.core/shop/web")), response.body)
	}
}

func TestRepairRemovesIncompleteFiles(t *testing.T) {
	c := newCollector(t, neededFiles())
	files{"kubelet/pods.v1.core/a/empty": "", "kubelet/pods.v1.core/a/partial": "{", "kubelet/pods.v1.core/a/zeros": "\x00\x00", "_internal/partial": "{"}.write(t, c.Dir)
	require.NoError(t, Repair(c.Dir, c.Log))
	require.Equal(t, neededFiles(), readFiles(t, c.Dir))
	require.NoError(t, Repair(filepath.Join(c.Dir, "missing"), c.Log))
}

func TestRepairCompletesBackupThatYurthubRestores(t *testing.T) {
	c := newCollector(t, files{
		"kubelet/tmp_pods.v1.core/a/both": `"old"`, "kubelet/pods.v1.core/a/both": `"new"`,
		"kubelet/tmp_pods.v1.core/a/partial": `"old"`, "kubelet/pods.v1.core/a/partial": `"ne`,
		"kubelet/pods.v1.core/b/deleted-from-backup": `"new"`,
	})
	require.NoError(t, Repair(c.Dir, c.Log))
	require.Equal(t, files{
		"kubelet/tmp_pods.v1.core/a/both": `"new"`, "kubelet/tmp_pods.v1.core/a/partial": `"old"`, "kubelet/tmp_pods.v1.core/b/deleted-from-backup": `"new"`,
	}, readFiles(t, c.Dir))
}
