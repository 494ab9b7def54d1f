//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// serveVersionScript is a shell script that serves its argument over HTTP on port 8080.
const serveVersionScript = `trap exit TERM; mkdir /www; echo -n "$0" >/www/index.html; echo "serving $0"; httpd -p 8080 -h /www; sleep infinity & wait`

// writeShellImage writes an image of busybox that runs a script. The script gets the image's tag as $0.
func writeShellImage(t *testing.T, ref, shell string) string {
	busybox, err := os.ReadFile(runRepoScript(t, "tool.sh", "busybox"))
	require.NoError(t, err)
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	require.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(busybox))}))
	_, err = w.Write(busybox)
	require.NoError(t, err)
	for _, applet := range []string{"sh", "cat", "httpd", "mkdir", "sleep", "wget"} {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
	}
	require.NoError(t, w.Close())
	config := v1.Config{Env: []string{"PATH=/bin"}, Entrypoint: []string{"sh", "-c", shell, ref[strings.LastIndex(ref, ":")+1:]}}
	return writeImage(t, filepath.Join(t.TempDir(), "image.tar"), ref, newLayer(t, files.Bytes()), config)
}

func newLayer(t *testing.T, archive []byte) v1.Layer {
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, tarball.WithCompressedCaching)
	require.NoError(t, err)
	return layer
}

// writeImage writes an archive as "docker save" would, and returns its path.
func writeImage(t *testing.T, path, ref string, layer v1.Layer, config v1.Config) string {
	tag, err := name.NewTag(ref)
	require.NoError(t, err)
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	require.NoError(t, err)
	img, err = mutate.AppendLayers(img, layer)
	require.NoError(t, err)
	require.NoError(t, tarball.WriteToFile(path, tag, img))
	return path
}

func (s *testSetup) pods(t *testing.T, options ...client.ListOption) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	require.NoError(t, s.api.List(t.Context(), &list, options...))
	return list.Items
}

func withAppName(app string) client.ListOption {
	return client.MatchingLabels{"app.kubernetes.io/name": app}
}

func onNode(node string) client.ListOption { return client.MatchingFields{"spec.nodeName": node} }

func isReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// awaitPods waits for exactly n pods, all of them Ready.
func (s *testSetup) awaitPods(t *testing.T, n int, options ...client.ListOption) (pods []corev1.Pod) {
	t.Helper()
	eventually(t, s.timeout(3*time.Minute), func() error {
		if pods = s.pods(t, options...); len(pods) != n {
			return fmt.Errorf("found %d pods, want %d", len(pods), n)
		}
		for _, pod := range pods {
			if !isReady(&pod) {
				return fmt.Errorf("pod %s is not Ready: %+v", pod.Name, pod.Status.ContainerStatuses)
			}
		}
		return nil
	})
	return pods
}

// servedVersion returns the HTTP response of an app's only pod on a node.
func (s *testSetup) servedVersion(t *testing.T, app, node string) string {
	t.Helper()
	pod := s.awaitPods(t, 1, withAppName(app), onNode(node))[0]
	return s.runOn(t, node, fmt.Sprintf("curl -sSf -m 10 http://%s:8080/", pod.Status.PodIP))
}

// podAndContainerIDs identifies pods and their containers: any restart or replacement changes it.
func podAndContainerIDs(pods []corev1.Pod) []string {
	var all []string
	for _, pod := range pods {
		instance := fmt.Append(nil, pod.Name, " ", pod.UID)
		for _, container := range pod.Status.ContainerStatuses {
			instance = fmt.Append(instance, " ", container.ContainerID, " ", container.RestartCount)
		}
		all = append(all, string(instance))
	}
	slices.Sort(all)
	return all
}

// hostStateFingerprint returns a value that changes when a file that yurtadm manages on a host is written, even with
// the same content, or a service restarts. Programs are compared by inode, size and time, because hashing them takes
// minutes.
func (s *testSetup) hostStateFingerprint(t *testing.T, host string) string {
	return s.runOn(t, host, `
		find /opt/yurtadm /opt/cni /etc/cni /etc/kubernetes /etc/containerd /etc/yurtadm /etc/systemd/system /var/lib/kubelet/*.* \
			-type f -printf '%p %i %s %T@ ' \( -path '/opt/yurtadm/*' -printf '\n' -o -exec sha256sum {} \; \) | sort
		systemctl show -p Id,InvocationID yurt-node containerd kubelet yurthub konnectivity-agent`)
}
