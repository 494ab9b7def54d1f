//go:build e2e && linux

package image

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"
	"k8s.io/client-go/util/cert"
)

// registry is Debian's docker-registry on loopback.
type registry struct {
	host string
	// ca is the path of the CA's certificate, if the registry is private.
	ca   string
	stop func()
}

// startRegistry starts a registry. A private one has TLS, and accepts only logIn's user.
func startRegistry(t *testing.T, private bool) *registry {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	r, owner := &registry{host: free.Addr().String()}, newUser(t)
	config := fmt.Sprintf("version: 0.1\nlog: {level: error, accesslog: {disabled: true}}\nstorage: {filesystem: {rootdirectory: data}}\nhttp:\n  addr: %s\n", r.host)
	if private {
		chain, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		require.NoError(t, err)
		hash, err := bcrypt.GenerateFromPassword([]byte("hunter2"), bcrypt.MinCost)
		require.NoError(t, err)
		owner.write("tls.crt", string(chain))
		owner.write("tls.key", string(key))
		owner.write("htpasswd", "operator:"+string(hash))
		config += "  tls: {certificate: tls.crt, key: tls.key}\nauth: {htpasswd: {realm: test, path: htpasswd}}\n"
		r.ca = owner.path("tls.crt")
	}
	owner.write("config.yaml", config)

	var log bytes.Buffer
	cmd := exec.Command(tool(t, "docker-registry"), "serve", "config.yaml")
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = owner.home, &log, &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	r.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Log(log.String()[:min(log.Len(), 4000)])
		}
	})
	t.Cleanup(r.stop)
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", r.host)
		return err == nil && conn.Close() == nil
	}, time.Minute, 50*time.Millisecond, "the registry does not listen")
	return r
}

func (u *user) logIn(r *registry) {
	u.write(".docker/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.host, base64.StdEncoding.EncodeToString([]byte("operator:hunter2"))))
}

// tool returns the path of a third-party program that scripts/tool.sh provides.
func tool(t *testing.T, name string) string {
	cmd := exec.Command(repositoryPath(t, "scripts/tool.sh"), name)
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(path))
}

func TestASignedImageIsPushedToAPrivateRegistryAndVerifiedByCosign(t *testing.T) {
	cosign, r, author := tool(t, "cosign"), startRegistry(t, true), newUser(t)
	ref := r.host + "/shops/site:v1"
	author.write("site/Kubefile", "FROM "+repositoryPath(t, "dist/demo-v2.tar")+"\nAPP shop local://chart\nLAUNCH shop")
	author.write("site/chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}")
	author.write("site/chart/templates/pod.yaml", "{apiVersion: v1, kind: Pod, spec: {containers: [{image: 'yurtadm.local/hello:2'}]}}")
	author.image("build", "site", "-o", "site.tar")
	author.run(cosign, "generate-key-pair")
	author.image("sign", "site.tar", "--key", "cosign.key")

	require.Contains(t, author.imageError("push", "site.tar", ref), "--registry-ca")
	require.Contains(t, author.imageError("push", "site.tar", ref, "--registry-ca", r.ca), "docker login "+r.host)
	author.logIn(r)
	author.image("push", "site.tar", ref, "--registry-ca", r.ca)
	digest := author.inspect("site.tar").Digest
	// With a key and no transparency log, cosign contacts only the registry.
	verify := []string{"verify", "--insecure-ignore-tlog", "--registry-cacert", r.ca, ref, "--key"}
	require.Contains(t, author.run(cosign, append(verify, "cosign.pub")...), digest)

	operator := newUser(t)
	operator.logIn(r)
	operator.env = append(operator.env, "YURTADM_REGISTRY_CA="+r.ca)
	operator.image("keygen", "mine")
	require.Contains(t, operator.imageError("pull", ref, "--key", "mine.pub"), "no signature of the image matches")
	_, _, err := operator.try(cosign, append(verify, "mine.pub")...)
	require.Error(t, err)

	operator.image("pull", ref, "--key", author.path("cosign.pub"))
	operator.image("save", ref, "-o", "stick.tar")
	require.Contains(t, operator.image("verify", "stick.tar", "--key", author.path("cosign.pub")), digest)

	// The other way round: cosign signs, with a key that yurtadm generated.
	operator.run(cosign, "sign", "--key", "mine.key", "--use-signing-config=false", "--new-bundle-format=false", "--tlog-upload=false",
		"--registry-cacert", r.ca, ref+"@"+digest)
	operator.image("pull", ref, "--key", "mine.pub")
}

// The test does not download the official binaries and images. Local servers offer the ones that `make images`
// compiled into dist/parts, under the official paths.
func TestKubernetesCanComeFromItsOfficialBinariesAndImages(t *testing.T) {
	r, u := startRegistry(t, false), newUser(t)
	compiled := repositoryPath(t, "dist/edge-v1.36.tar")
	archive := unpack(t, compiled)
	for ref, index := range archive.containers() {
		if repository, official := strings.CutPrefix(ref, "registry.k8s.io/"); official {
			tag, err := name.NewTag(r.host + "/" + repository)
			require.NoError(t, err)
			require.NoError(t, remote.WriteIndex(tag, index))
		}
	}
	inv := u.inspect(compiled)
	downloads := http.NewServeMux()
	downloads.HandleFunc("/release/"+inv.Kubernetes+"/bin/linux/{arch}/{program}", func(w http.ResponseWriter, request *http.Request) {
		http.ServeFile(w, request, filepath.Join("../../dist/parts", request.PathValue("arch"), "kubernetes-1.36", request.PathValue("program")))
	})
	server := httptest.NewServer(downloads)
	defer server.Close()

	require.NoError(t, os.CopyFS(u.path("edge"), os.DirFS(repositoryPath(t, "cluster-images/edge-v1.36"))))
	flags := []string{
		"edge", "-f", "edge/Kubefile.official", "--build-arg", "BASE=" + repositoryPath(t, "dist/parts/base.tar"),
		"--build-arg", "DOWNLOADS=" + server.URL, "--build-arg", "REGISTRY=" + r.host, "--build-context", "parts=" + repositoryPath(t, "dist/parts"),
	}
	build := append([]string{"build", "--locked", "-o", "official.tar"}, flags...)
	require.Regexp(t, `Kubefile.official:\d+: http://.*/kubelet is not pinned`, u.imageError(build...))
	u.image(append([]string{"lock"}, flags...)...)
	server.Close()
	r.stop()
	u.image(build...)
	// Only the LABELs of the two images differ.
	require.Equal(t, []string{"settings labels"}, u.changes(compiled, "official.tar"))
}
