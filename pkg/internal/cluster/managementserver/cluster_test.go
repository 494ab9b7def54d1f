//go:build e2e && linux

package managementserver

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/managementproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/node/remotelink"
	"github.com/yurtadm/yurtadm/pkg/internal/node/replica"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// testCluster is a real API server and daemon controller, with the management API behind yurt-node's proxy. It has the
// pools north and south of one node each, which run version 1 of the daemon agent.
type testCluster struct {
	*testing.T
	*kwok.Cluster
	ca *nodetest.CA
	// address is a loopback address with a control plane's ports.
	address string
	// admin is the path of the administrator's kubeconfig.
	admin, storeDir string
	lockFile        string
	signer          crypto.Signer
	storeProxy      *countingProxy
	// refuseReboots makes ReserveReboot, which takes the maintenance lock for a reboot, fail. reservations counts its
	// locks that are not released.
	refuseReboots *atomic.Bool
	reservations  *atomic.Int32
}

// countingProxy forwards TCP connections, and can cut them.
type countingProxy struct {
	sent atomic.Int64
	// cutAt, if not zero, is the value of sent at which a connection is closed, once.
	cutAt atomic.Int64
	// onCut is called after that.
	onCut atomic.Pointer[func()]
}

type countedConn struct {
	net.Conn
	proxy *countingProxy
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if at := c.proxy.cutAt.Load(); c.proxy.sent.Add(int64(n)) > at && at > 0 && c.proxy.cutAt.CompareAndSwap(at, 0) {
		if onCut := c.proxy.onCut.Swap(nil); onCut != nil {
			(*onCut)()
		}
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *testCluster) forward(port int, to string) *countingProxy {
	listener, err := net.Listen("tcp", net.JoinHostPort(c.address, strconv.Itoa(port)))
	require.NoError(c, err)
	c.Cleanup(func() { listener.Close() })
	proxy := &countingProxy{}
	go relay.Accept(c.Context(), listener, nodetest.Log(), func(from net.Conn) {
		if server, err := net.Dial("tcp", to); err == nil {
			relay.CopyBothWays(c.Context(), countedConn{from, proxy}, server)
		}
	})
	return proxy
}

func startCluster(t *testing.T) *testCluster {
	cluster, err := kwok.Start(t.Context(), kwok.Options{})
	require.NoError(t, err)
	t.Cleanup(cluster.Stop)
	c := &testCluster{
		T: t, Cluster: cluster, ca: nodetest.NewCA(t), storeDir: t.TempDir(), lockFile: filepath.Join(t.TempDir(), "lock"),
		refuseReboots: &atomic.Bool{}, reservations: &atomic.Int32{}, address: fmt.Sprintf("127.%d.%d.2", 1+mathrand.IntN(250), mathrand.IntN(250)),
	}
	c.forward(nodeconfig.APIServerPort, strings.TrimPrefix(cluster.Config.Host, "https://"))
	c.admin = c.writeKubeconfig(clientcmdapi.AuthInfo{Token: cluster.Config.BearerToken})
	socket := filepath.Join(t.TempDir(), "socket")
	linkIdentity := c.ca.ClientCertFile(time.Hour, nodeconfig.KubeletClientUser)
	go func() {
		assert.NoError(t, Serve(t.Context(), socket, Options{
			Node: "cp1", Self: nodeconfig.Endpoint{Host: c.address, Port: nodeconfig.StorePort}, AdminKubeconfig: c.admin, StoreDir: c.storeDir, LockFile: c.lockFile,
			CAFile: c.ca.File, LinkIdentity: trust.KeyPairIdentity{CertFile: linkIdentity, KeyFile: linkIdentity}, ReserveReboot: c.reserveReboot,
			BackUp: func(context.Context) (string, error) { return "pre-upgrade", nil }, Log: nodetest.Log(),
		}))
	}()
	mux := http.NewServeMux()
	mux.Handle("/", managementproxy.New(socket, nodetest.Log()))
	(&remotelink.Server{CheckRevoked: func(*x509.Certificate) error { return nil }, Log: nodetest.Log()}).Register(t.Context(), mux)
	yurtNodeAddress, _ := c.ca.Serve("127.0.0.1:0", mux)
	c.storeProxy = c.forward(nodeconfig.StorePort, yurtNodeAddress.String())
	c.install()
	return c
}

// writeKubeconfig trusts both the API server's certificate and the control plane's.
func (c *testCluster) writeKubeconfig(user clientcmdapi.AuthInfo) string {
	ca := slices.Concat(c.Config.CAData, c.readFile(c.ca.File))
	text, err := render.KubeconfigFor(clientcmdapi.Cluster{Server: "https://" + c.address + ":6443", TLSServerName: "127.0.0.1", CertificateAuthorityData: ca}, user)
	require.NoError(c, err)
	return nodetest.WriteFile(c.T, string(text))
}

func (c *testCluster) readFile(path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(c, err)
	return data
}

func (c *testCluster) bind(role string, subject rbacv1.Subject) {
	require.NoError(c, c.Create(c.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: []rbacv1.Subject{subject},
	}))
}

func (c *testCluster) install() {
	ctx, keys := c.Context(), filepath.Join(c.TempDir(), "cosign")
	require.NoError(c, sign.WriteKeyPair(keys, nil))
	var err error
	c.signer, err = sign.ParsePrivateKey(c.readFile(keys+".key"), nil)
	require.NoError(c, err)
	c.bind("cluster-admin", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: adminGroup})
	require.NoError(c, c.Create(ctx, render.RevokedNodes()))

	first := c.buildImage("1", noPadding)
	blobs, err := image.Walk(ctx, first.Blobs, first.Image.Root)
	require.NoError(c, err)
	require.NoError(c, layout.NewDirectory(c.storeDir).Copy(ctx, first.Blobs, blobs...))
	require.NoError(c, replica.WriteIndex(c.storeDir, store.Index{Generation: 1, ClusterImages: []store.ClusterImage{{Name: "v1", Root: first.Image.Root, Containers: first.Image.Containers}}}))
	spec := &clusterfile.Cluster{Name: "shops", Hosts: []clusterfile.Host{{Address: c.address, ControlPlane: true}}, Env: map[string]string{"PASSWORD": plantedSecret}}
	spec.Default()
	s := c.open(c.admin)
	require.NoError(c, s.StoreRecord(ctx, &state.Record{
		Spec: spec, Image: state.NewImageRef(first.Image), ImageKey: string(c.readFile(keys + ".pub")),
		HostEntries: []state.HostEntry{{Address: c.address, Node: "cp1", IP: netip.MustParseAddr(c.address)}},
	}))
	imageDaemons, err := render.ImageDaemons(first.Image, spec)
	require.NoError(c, err)
	imageDaemons[0].Spec.Strategy.Waves = []apps.Wave{{UpTo: intstr.FromString("100%"), Soak: &metav1.Duration{}}}
	require.NoError(c, c.Create(ctx, imageDaemons[0].UnitedDaemonSet))
	for _, pool := range []string{"north", "south"} {
		c.succeed(c.admin, "pool", "create", pool, "--labels", "region="+pool)
		require.NoError(c, c.Join(ctx, map[string]string{openyurt.NodePoolLabel: pool}, pool+"-1"))
	}
	c.awaitVersions("north 1", "south 1")
}

const plantedSecret = "planted-password"

// buildImage returns an image with a version of agent, and with a file of that many random bytes.
func (c *testCluster) buildImage(version string, size int) *source.ClusterImage {
	padding := make([]byte, size)
	_, _ = rand.Read(padding)
	return imagetest.Build(c, imagetest.Files{
		"Kubefile":   "FROM scratch\nCOPY padding /opt/\nCONTAINER example.com/agent:" + version + " agent\nDAEMON agent.yaml",
		"agent":      version,
		"padding":    string(padding),
		"agent.yaml": imagetest.Daemon("agent", "example.com/agent:"+version),
	}.Options(c))
}

func (c *testCluster) sign(img *source.ClusterImage) *source.ClusterImage {
	var err error
	img.Signatures, err = img.Signatures.Sign(c.signer, img.Image)
	require.NoError(c, err)
	return img
}

func (c *testCluster) open(kubeconfig string) *session.Session {
	s, err := session.Open(c.Context(), "", session.ClusterSelection{Kubeconfig: kubeconfig}, ui.NewProgress(io.Discard, ui.Options{}))
	require.NoError(c, err)
	c.Cleanup(func() { _ = s.Close(nil) })
	return s
}

func (c *testCluster) connect(kubeconfig string) *management.Client {
	api, err := c.open(kubeconfig).Management(c.Context())
	require.NoError(c, err)
	return api
}

func (c *testCluster) succeed(kubeconfig string, args ...string) string {
	c.Helper()
	out, err := c.Yurtadm(c.Context(), append(args, "--kubeconfig", kubeconfig)...)
	require.NoError(c, err, "%s", out)
	return string(out)
}

func (c *testCluster) requireRefused(kubeconfig, cause string, args ...string) {
	c.Helper()
	_, err := c.Yurtadm(c.Context(), append(args, "--kubeconfig", kubeconfig)...)
	require.ErrorContains(c, err, cause)
}

func (c *testCluster) addUser(args ...string) (kubeconfig string) {
	return nodetest.WriteFile(c.T, c.succeed(c.admin, append([]string{"user", "add"}, args...)...))
}

// awaitVersions waits until each pool's node runs a version, as in "north 1".
func (c *testCluster) awaitVersions(want ...string) {
	c.Helper()
	s := c.open(c.admin)
	require.NoError(c, c.Await(c.Context(), "the versions", func() error {
		all, err := status.Pools(c.Context(), s)
		var got []string
		for _, pool := range all {
			for _, d := range lists.Filter(pool.Daemons, func(d status.DaemonStatus) bool { return d.Phase == apps.PhaseDone }) {
				got = append(got, lists.Map(d.Running, func(v status.RunningVersion) string { return pool.Name + " " + v.Version })...)
			}
		}
		if err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("the pools run %q", got)
		}
		return err
	}))
}
