//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
)

const siteKubefile = `FROM %s
ARG METER=1
LABEL org.opencontainers.image.title=site-v${METER}
ENV GREETING=unset

CONTAINER --archive=meter-${METER}.tar example.com/meter:${METER}
DAEMON meter.yaml

# The chart's image is found in it, and pulled from the registry.
APP agent local://agent
APP note local://note.sh
LAUNCH agent note
`

const meterDaemon = `apiVersion: apps/v1
kind: DaemonSet
metadata: {name: meter, namespace: default}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: meter}}
  template:
    metadata: {labels: {app.kubernetes.io/name: meter}}
    spec:
      containers:
      - name: meter
        image: example.com/meter
        readinessProbe: {httpGet: {path: /, port: 8080}, periodSeconds: 1, timeoutSeconds: 10}
`

const registry = "127.0.0.1:5000"

// greeting must reach a host's shell unchanged.
const greeting = `it's "$(id)" für alle`

// ownImageSuite tests a user's own cluster image, from its build to its use in a cluster.
type ownImageSuite struct {
	*testSetup
	// author shares the lab's network with the operator, and nothing else.
	author *testSetup
}

func testOwnImage(t *testing.T) {
	s := newTestSetup(t, "cp1", "edge1")
	o := ownImageSuite{testSetup: s, author: &testSetup{lab: s.lab, home: t.TempDir()}}
	runInOrder(t,
		subtest{"an image is built, signed, pushed and pulled", o.publish},
		subtest{"it boots an air-gapped cluster", o.boot},
		subtest{"the image store accepts only node credentials", s.storeRequiresAuthentication},
		subtest{"upgrades need the same key, and may be partial", o.upgrade},
		subtest{"the image store keeps images that are in use", o.garbageCollect},
		subtest{"an image ten times the usual size is uploaded with little memory", o.uploadLargeImage},
	)
}

// startRegistry runs Docker's registry on the operator's loopback, until the end of t.
func (o ownImageSuite) startRegistry(t *testing.T) {
	config := o.author.writeFile(t, "registry.yaml",
		fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", o.path("registry"), registry))
	server := o.command(t.Context(), runRepoScript(t, "tool.sh", "docker-registry"), "serve", config)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // It is killed when t ends.
	eventually(t, 30*time.Second, func() error {
		conn, err := o.lab.DialContext(t.Context(), "tcp", registry)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func (o ownImageSuite) path(name string) string { return filepath.Join(o.author.home, name) }

func (o ownImageSuite) build(t *testing.T, version string) string {
	archive := o.path("site-v" + version + ".tar")
	require.NoError(t, os.Rename(writeShellImage(t, "example.com/meter:"+version, serveVersionScript), o.path("site/meter-"+version+".tar")))
	o.author.yurtadm(t, "image", "build", o.path("site"), "--build-arg", "METER="+version, "-o", archive)
	return archive
}

func (o ownImageSuite) sign(t *testing.T, archive, key string) {
	o.author.yurtadm(t, "image", "sign", archive, "--key", o.path(key+".key"))
}

func (o ownImageSuite) publish(t *testing.T) {
	o.startRegistry(t)
	agent, err := tarball.ImageFromPath(writeShellImage(t, "example.com/agent:5", serveVersionScript), nil)
	require.NoError(t, err)
	require.NoError(t, remote.Write(name.MustParseReference(registry+"/agent:5"), agent, remote.WithTransport(&http.Transport{DialContext: o.lab.DialContext})))

	o.author.writeFile(t, "site/Kubefile", fmt.Sprintf(siteKubefile, repoPath(t, "dist", "edge-v1.36.tar")))
	o.author.writeFile(t, "site/meter.yaml", meterDaemon)
	o.author.writeFile(t, "site/note.sh", `kubectl create configmap note --from-literal="greeting=$GREETING"`+"\n")
	require.NoError(t, os.CopyFS(o.path("site/agent"), os.DirFS("testdata/agent")))
	o.author.writeFile(t, "site/agent/values.yaml", fmt.Sprintf("{repository: %s/agent, tag: '5', setting: first}", registry))
	archive := o.build(t, "1")
	for _, key := range []string{"site", "other"} {
		o.author.run(t, "", runRepoScript(t, "tool.sh", "cosign"), "generate-key-pair", "--output-key-prefix", o.path(key))
	}

	o.requireFailure(t, []string{"init", "-f", o.writeSimpleClusterfile(t, archive), "--image-key", o.path("site.pub")}, "not signed")
	o.sign(t, archive, "site")
	o.requireFailure(t, []string{"init", "-f", o.writeSimpleClusterfile(t, archive), "--image-key", o.path("other.pub")}, "sign")
	o.runOn(t, "cp1", "test ! -e /etc/yurtadm")

	ref := registry + "/site:v1"
	o.author.yurtadm(t, "image", "push", archive, ref)
	verified := o.run(t, "", runRepoScript(t, "tool.sh", "cosign"), "verify", "--key", o.path("site.pub"), "--insecure-ignore-tlog", "--allow-http-registry", ref)
	require.Contains(t, verified, "docker-manifest-digest")
	o.yurtadm(t, "image", "pull", ref, "--key", o.path("site.pub"))
}

func (o ownImageSuite) boot(t *testing.T) {
	const poolAndItsHost = "one edge1"
	file := o.writeSimpleClusterfile(t, registry+"/site:v1", poolAndItsHost)
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	o.writeFile(t, "Clusterfile", string(text)+fmt.Sprintf("  imageKey: %s\n  env: [%q]\n  hostAliases: [{ip: 10.77.0.1, hostnames: [office]}]\n",
		o.path("site.pub"), "GREETING="+greeting))
	o.yurtadm(t, "init", "-f", file)
	o.connect(t)

	require.Equal(t, "5", o.servedVersion(t, "agent", "edge1"))
	require.Equal(t, "1", o.servedVersion(t, "meter", "edge1"))
	require.Equal(t, greeting, o.kubectl(t, "get", "configmap", "note", "-o", "jsonpath={.data.greeting}"))
	require.Contains(t, o.runOn(t, "edge1", "getent hosts office"), "10.77.0.1")
	// The script would fail if it ran again.
	require.Contains(t, o.yurtadm(t, "init", "-f", file), "Nothing was changed")
}

func (s *testSetup) storeRequiresAuthentication(t *testing.T) {
	request := func(options string) string {
		return s.runOn(t, "edge1", fmt.Sprintf(`curl -s -o /dev/null -w '%%{http_code}' --cacert /etc/kubernetes/pki/ca.crt %s \
			'https://%s:7447/v2/pause/manifests/3.10.2?ns=registry.k8s.io'`, options, s.addresses("cp1")))
	}
	const asKubelet = "--cert /var/lib/kubelet/pki/kubelet-client-current.pem"
	bearer := func(token string) string { return "-H 'Authorization: Bearer " + strings.TrimSpace(token) + "'" }
	expired := s.runOn(t, "cp1", "kubeadm token create --ttl 1s")
	valid := s.runOn(t, "cp1", "kubeadm token create --ttl 5m; sleep 2")

	require.Equal(t, "200", request(asKubelet))
	require.Equal(t, "200", request(bearer(valid)))
	require.Equal(t, "401", request(""))
	require.Equal(t, "401", request(bearer(expired)))
	require.Equal(t, "401", request(bearer(s.kubectl(t, "create", "token", "default"))))
	for _, method := range []string{"PUT", "POST", "PATCH", "DELETE"} {
		require.Equal(t, "405", request(asKubelet+" -X "+method))
	}
}

func (o ownImageSuite) upgrade(t *testing.T) {
	o.startRegistry(t)
	v2, partial := o.build(t, "2"), o.path("v1-to-v2.tar")
	upgrade := func(archive string) []string {
		return []string{"upgrade", "--pool", "one", "--image", archive, "--soak", "0"}
	}
	o.requireFailure(t, upgrade(v2), "not signed")
	o.requireFailure(t, append(upgrade(v2), "--image-key", o.path("other.pub")), "trusts a different image signing key")

	o.sign(t, v2, "site")
	o.author.yurtadm(t, "image", "save", v2, "--since", o.path("site-v1.tar"), "-o", partial)
	info, err := os.Stat(partial)
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(2<<20))
	// The blobs that the archive omits must come from the cluster, not from the operator's disk.
	o.yurtadm(t, "image", "rm", registry+"/site:v1")
	o.yurtadm(t, upgrade(partial)...)
	require.Equal(t, "2", o.servedVersion(t, "meter", "edge1"))

	o.yurtadm(t, "image", "add", registry+"/agent:5")
}

func (o ownImageSuite) garbageCollect(t *testing.T) {
	stored := func() string { return o.yurtadm(t, "image", "list", "--store") }
	o.yurtadm(t, "upgrade", "--pool", "one", "--unpin")
	o.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	require.Regexp(t, `site-v2 +cluster +\w+ +ControllerRevision default/meter`, stored(), "the pool may roll back to it")

	o.kubectl(t, "create", "deployment", "web", "--image=example.com/web:7", "--replicas=0")
	o.requireFailure(t, []string{"image", "rm", "--store", "example.com/web:7"}, "used by Deployment default/web")
	o.kubectl(t, "delete", "deployment", "web", "--cascade=foreground")
	o.kubectl(t, "patch", "uniteddaemonset", "meter", "--type=merge", "-p", `{"spec": {"revisionHistoryLimit": 0}}`)
	eventually(t, time.Minute, func() error {
		if strings.Contains(o.yurtadmOutput(t, "image", "list", "--store"), "/meter") {
			return errors.New("version 2 of meter is still referenced")
		}
		return nil
	})
	require.Contains(t, o.yurtadm(t, "image", "rm", "--store", "example.com/web:7"), "site-v2")
	require.NotRegexp(t, "site-v2|example.com/web", stored())
	require.Contains(t, stored(), "site-v1")
}

func (o ownImageSuite) uploadLargeImage(t *testing.T) {
	const size = 2000 << 20
	o.author.writeFile(t, "large/Kubefile", fmt.Sprintf("FROM %s\nCOPY noise /opt/\n", o.path("site-v1.tar")))
	noise, err := os.Create(o.path("large/noise"))
	require.NoError(t, err)
	_, err = io.CopyN(noise, rand.NewChaCha8([32]byte{}), size)
	require.NoError(t, errors.Join(err, noise.Close()))
	o.author.yurtadm(t, "image", "build", o.path("large"), "-o", o.path("large.tar"))
	o.sign(t, o.path("large.tar"), "site")

	upgrade := o.command(t.Context(), repoPath(t, "bin", "yurtadm"), "upgrade", "--pool", "one", "--image", o.path("large.tar"), "--soak", "0")
	upgrade.Stdout, upgrade.Stderr = t.Output(), t.Output()
	require.NoError(t, upgrade.Start())
	// The peak that wait(2) reports would include this test's own memory from before the exec.
	peakKiB := 0
	for running := true; running; time.Sleep(50 * time.Millisecond) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", upgrade.Process.Pid))
		require.NoError(t, err)
		var peak string
		if _, peak, running = strings.Cut(string(status), "VmHWM:"); running {
			_, err = fmt.Sscan(peak, &peakKiB)
			require.NoError(t, err)
		}
	}
	require.NoError(t, upgrade.Wait())
	t.Logf("peak memory: %d MiB", peakKiB>>10)
	require.Less(t, peakKiB, 200<<10)
	require.NotEmpty(t, o.runOn(t, "cp1", "find /var/lib/yurtadm/store -size +1999M"))
}
