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

// greeting must reach a host's shell as it is.
const greeting = `it's "$(id)" für alle`

// supply is the way of a user's own image from its author to a cluster.
type supply struct {
	*site
	// author shares the lab's network with the operator, and nothing else.
	author *site
}

func testOwnImage(t *testing.T) {
	s := newSite(t, "cp1", "edge1")
	u := supply{site: s, author: &site{lab: s.lab, home: t.TempDir()}}
	tell(t,
		chapter{"an image is built, signed, pushed and pulled", u.publish},
		chapter{"it boots an air-gapped cluster", u.boot},
		chapter{"the store admits only the cluster's own", s.storeIsGuarded},
		chapter{"upgrades need the same key, and may be partial", u.upgrade},
		chapter{"the store keeps what is used", u.collect},
		chapter{"an image ten times the usual size is sent in little memory", u.sendLarge},
	)
}

// startRegistry runs Docker's registry on the operator's loopback, until the end of t.
func (u supply) startRegistry(t *testing.T) {
	config := u.author.write(t, "registry.yaml",
		fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", u.path("registry"), registry))
	server := u.command(t.Context(), script(t, "tool.sh", "docker-registry"), "serve", config)
	require.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The end of t kills it.
	eventually(t, 30*time.Second, func() error {
		conn, err := u.lab.DialContext(t.Context(), "tcp", registry)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func (u supply) path(name string) string { return filepath.Join(u.author.home, name) }

func (u supply) build(t *testing.T, version string) string {
	archive := u.path("site-v" + version + ".tar")
	require.NoError(t, os.Rename(shellImage(t, "example.com/meter:"+version, serveVersion), u.path("site/meter-"+version+".tar")))
	u.author.yurtadm(t, "image", "build", u.path("site"), "--build-arg", "METER="+version, "-o", archive)
	return archive
}

func (u supply) sign(t *testing.T, archive, key string) {
	u.author.yurtadm(t, "image", "sign", archive, "--key", u.path(key+".key"))
}

func (u supply) publish(t *testing.T) {
	u.startRegistry(t)
	agent, err := tarball.ImageFromPath(shellImage(t, "example.com/agent:5", serveVersion), nil)
	require.NoError(t, err)
	require.NoError(t, remote.Write(name.MustParseReference(registry+"/agent:5"), agent, remote.WithTransport(&http.Transport{DialContext: u.lab.DialContext})))

	u.author.write(t, "site/Kubefile", fmt.Sprintf(siteKubefile, checkout(t, "dist", "edge-v1.36.tar")))
	u.author.write(t, "site/meter.yaml", meterDaemon)
	u.author.write(t, "site/note.sh", `kubectl create configmap note --from-literal="greeting=$GREETING"`+"\n")
	require.NoError(t, os.CopyFS(u.path("site/agent"), os.DirFS("testdata/agent")))
	u.author.write(t, "site/agent/values.yaml", fmt.Sprintf("{repository: %s/agent, tag: '5', setting: first}", registry))
	archive := u.build(t, "1")
	for _, key := range []string{"site", "other"} {
		u.author.run(t, "", script(t, "tool.sh", "cosign"), "generate-key-pair", "--output-key-prefix", u.path(key))
	}

	u.refused(t, []string{"init", "-f", u.clusterfile(t, archive), "--image-key", u.path("site.pub")}, "not signed")
	u.sign(t, archive, "site")
	u.refused(t, []string{"init", "-f", u.clusterfile(t, archive), "--image-key", u.path("other.pub")}, "sign")
	u.on(t, "cp1", "test ! -e /etc/yurtadm")

	ref := registry + "/site:v1"
	u.author.yurtadm(t, "image", "push", archive, ref)
	verified := u.run(t, "", script(t, "tool.sh", "cosign"), "verify", "--key", u.path("site.pub"), "--insecure-ignore-tlog", "--allow-http-registry", ref)
	require.Contains(t, verified, "docker-manifest-digest")
	u.yurtadm(t, "image", "pull", ref, "--key", u.path("site.pub"))
}

func (u supply) boot(t *testing.T) {
	file := u.clusterfile(t, registry+"/site:v1", "one edge1")
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	u.write(t, "Clusterfile", string(text)+fmt.Sprintf("  imageKey: %s\n  env: [%q]\n  hostAliases: [{ip: 10.77.0.1, hostnames: [office]}]\n",
		u.path("site.pub"), "GREETING="+greeting))
	u.yurtadm(t, "init", "-f", file)
	u.connect(t)

	require.Equal(t, "5", u.answer(t, "agent", "edge1"))
	require.Equal(t, "1", u.answer(t, "meter", "edge1"))
	require.Equal(t, greeting, u.kubectl(t, "get", "configmap", "note", "-o", "jsonpath={.data.greeting}"))
	require.Contains(t, u.on(t, "edge1", "getent hosts office"), "10.77.0.1")
	// The script would fail if it ran again.
	require.Contains(t, u.yurtadm(t, "init", "-f", file), "Nothing was changed")
}

func (s *site) storeIsGuarded(t *testing.T) {
	ask := func(options string) string {
		return s.on(t, "edge1", fmt.Sprintf(`curl -s -o /dev/null -w '%%{http_code}' --cacert /etc/kubernetes/pki/ca.crt %s \
			'https://%s:7447/v2/pause/manifests/3.10.2?ns=registry.k8s.io'`, options, s.addresses("cp1")))
	}
	const asKubelet = "--cert /var/lib/kubelet/pki/kubelet-client-current.pem"
	bearer := func(token string) string { return "-H 'Authorization: Bearer " + strings.TrimSpace(token) + "'" }
	expired := s.on(t, "cp1", "kubeadm token create --ttl 1s")
	valid := s.on(t, "cp1", "kubeadm token create --ttl 5m; sleep 2")

	require.Equal(t, "200", ask(asKubelet))
	require.Equal(t, "200", ask(bearer(valid)))
	require.Equal(t, "401", ask(""))
	require.Equal(t, "401", ask(bearer(expired)))
	require.Equal(t, "401", ask(bearer(s.kubectl(t, "create", "token", "default"))))
	for _, method := range []string{"PUT", "POST", "PATCH", "DELETE"} {
		require.Equal(t, "405", ask(asKubelet+" -X "+method))
	}
}

func (u supply) upgrade(t *testing.T) {
	u.startRegistry(t)
	v2, partial := u.build(t, "2"), u.path("v1-to-v2.tar")
	upgrade := func(archive string) []string {
		return []string{"upgrade", "--pool", "one", "--image", archive, "--soak", "0"}
	}
	u.refused(t, upgrade(v2), "not signed")
	u.refused(t, append(upgrade(v2), "--image-key", u.path("other.pub")), "trusts a different image signing key")

	u.sign(t, v2, "site")
	u.author.yurtadm(t, "image", "save", v2, "--since", u.path("site-v1.tar"), "-o", partial)
	info, err := os.Stat(partial)
	require.NoError(t, err)
	require.Less(t, info.Size(), int64(2<<20))
	// What the archive leaves out must come from the cluster, not from the operator's disk.
	u.yurtadm(t, "image", "rm", registry+"/site:v1")
	u.yurtadm(t, upgrade(partial)...)
	require.Equal(t, "2", u.answer(t, "meter", "edge1"))

	u.yurtadm(t, "image", "add", registry+"/agent:5")
}

func (u supply) collect(t *testing.T) {
	stored := func() string { return u.yurtadm(t, "image", "list", "--store") }
	u.yurtadm(t, "upgrade", "--pool", "one", "--unpin")
	u.yurtadm(t, "image", "add", shellImage(t, "example.com/web:7", serveVersion))
	require.Regexp(t, `site-v2 +cluster +\w+ +ControllerRevision default/meter`, stored(), "the pool may roll back to it")

	u.kubectl(t, "create", "deployment", "web", "--image=example.com/web:7", "--replicas=0")
	u.refused(t, []string{"image", "rm", "--store", "example.com/web:7"}, "used by Deployment default/web")
	u.kubectl(t, "delete", "deployment", "web", "--cascade=foreground")
	u.kubectl(t, "patch", "uniteddaemonset", "meter", "--type=merge", "-p", `{"spec": {"revisionHistoryLimit": 0}}`)
	eventually(t, time.Minute, func() error {
		if strings.Contains(u.read(t, "image", "list", "--store"), "/meter") {
			return errors.New("something still names the second meter")
		}
		return nil
	})
	require.Contains(t, u.yurtadm(t, "image", "rm", "--store", "example.com/web:7"), "site-v2")
	require.NotRegexp(t, "site-v2|example.com/web", stored())
	require.Contains(t, stored(), "site-v1")
}

func (u supply) sendLarge(t *testing.T) {
	const size = 2000 << 20
	u.author.write(t, "large/Kubefile", fmt.Sprintf("FROM %s\nCOPY noise /opt/\n", u.path("site-v1.tar")))
	noise, err := os.Create(u.path("large/noise"))
	require.NoError(t, err)
	_, err = io.CopyN(noise, rand.NewChaCha8([32]byte{}), size)
	require.NoError(t, errors.Join(err, noise.Close()))
	u.author.yurtadm(t, "image", "build", u.path("large"), "-o", u.path("large.tar"))
	u.sign(t, u.path("large.tar"), "site")

	upgrade := u.command(t.Context(), checkout(t, "bin", "yurtadm"), "upgrade", "--pool", "one", "--image", u.path("large.tar"), "--soak", "0")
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
	require.NotEmpty(t, u.on(t, "cp1", "find /var/lib/yurtadm/store -size +1999M"))
}
