//go:build linux

// Package kwok runs a real control plane and the real daemon controller on loopback, with nodes
// and pods that kwok simulates.
//
// A keyword in an image's name sets how its pods behave:
//
//	missing    the image cannot be pulled, for a container or as a volume
//	crash      the container is in a crash loop and is never ready
//	flaky      it is ready for two seconds, then in a crash loop
//	stuck      it runs and is never ready
//	slow-DUR   it is ready after DUR, as in agent:v2-slow-500ms
//	linger-DUR it takes DUR to stop
//
// Any other pod is ready, and stops, at once.
package kwok

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// The programs of a cluster. Each but etcd and the API server is also a user of the API.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Kwok              = "kwok"
	Controller        = "yurt-daemon-controller"
)

const (
	admin = "admin"
	// adminGroup is the group of the programs that are bound to cluster-admin.
	adminGroup = "trusted"
)

//go:embed kwok.yaml
var kwokConfig []byte

// Options configure a cluster.
type Options struct {
	// NodeLeaseDuration is the duration of a node's Lease, and so the time until a disconnected node becomes Unknown. It is
	// renewed four times per duration. The default is 12 s.
	NodeLeaseDuration time.Duration
	// WithoutAddon skips installing the daemon controller's manifest (the addon) and starting that controller.
	WithoutAddon bool
	// ControllerArgs are additional flags for the daemon controller.
	ControllerArgs []string
}

// Cluster is a running control plane. The embedded client has admin permissions and no rate limit.
type Cluster struct {
	client.WithWatch
	// Config and the file at Kubeconfig have the same credentials as the client.
	Config     *rest.Config
	Kubeconfig string
	// Dir contains each program's log.
	Dir string

	options  Options
	programs programs
	server   string
	etcd     string
	ca       []byte
	// controllerAccount is the daemon controller's ServiceAccount.
	controllerAccount client.ObjectKey

	mu        sync.Mutex
	processes map[string]*process
}

// Start starts a cluster without nodes, installs the addon and starts the daemon controller. The programs run
// until Stop is called or the calling process exits.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	options.NodeLeaseDuration = cmp.Or(options.NodeLeaseDuration, 12*time.Second)
	programs, err := buildPrograms(ctx, !options.WithoutAddon)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "yurtadm-kwok-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, options: options, programs: programs, processes: map[string]*process{}}
	steps := []func(context.Context) error{c.startAPI, c.startClients}
	if !options.WithoutAddon {
		steps = append(steps, c.installAddon, c.StartController)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			c.Stop()
			return nil, fmt.Errorf("start a kwok cluster (logs are in %s): %w", dir, err)
		}
	}
	return c, nil
}

// Stop kills every program and deletes etcd's data. The logs stay in Dir for the caller to remove.
func (c *Cluster) Stop() {
	c.KillAllButEtcdAndAPIServer()
	c.kill(APIServer)
	c.kill(Etcd)
	_ = os.RemoveAll(filepath.Join(c.Dir, "etcd"))
}

// KillAllButEtcdAndAPIServer kills every program but etcd and the API server, so that only the caller changes objects.
func (c *Cluster) KillAllButEtcdAndAPIServer() {
	for _, name := range []string{Controller, Kwok, Scheduler, ControllerManager} {
		c.kill(name)
	}
}

// Err reports the programs that have exited unexpectedly.
func (c *Cluster) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, p := range c.processes {
		errs = append(errs, p.exitError())
	}
	return errors.Join(errs...)
}

// Usage returns the resource usage of one of the cluster's programs since it last started.
func (c *Cluster) Usage(program string) (Usage, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.processes[program]
	if !ok {
		return Usage{}, fmt.Errorf("%s is not running", program)
	}
	return p.usage()
}

// Await calls check until it returns nil. It fails with check's last error when ctx is done, and immediately
// when one of the cluster's programs has exited.
func (c *Cluster) Await(ctx context.Context, what string, check func() error) error {
	var last error
	delays := backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	for {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if err := c.Err(); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("timed out waiting for %s; last error: %w", what, last)
		case <-time.After(delays.NextBackOff()):
		}
	}
}

func (c *Cluster) run(path string, args ...string) error {
	// Use more memory to save CPU. The daemon controller keeps its defaults, because it is benchmarked.
	var env []string
	if filepath.Base(path) != Controller {
		env = []string{"GOGC=400", "GOMEMLIMIT=4GiB"}
	}
	p, err := spawn(c.Dir, env, path, args...)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.processes[p.name] = p
	return nil
}

func (c *Cluster) kill(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p, ok := c.processes[name]; ok {
		p.kill()
		delete(c.processes, name)
	}
}

func (c *Cluster) startAPI(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	etcd, peer := "http://127.0.0.1:"+ports[0], "http://127.0.0.1:"+ports[1]
	c.server, c.etcd = "https://127.0.0.1:"+ports[2], etcd
	if err := c.writeCredentials(); err != nil {
		return err
	}
	if err := errors.Join(
		c.write("audit.yaml", auditPolicy),
		c.run(c.programs.etcd, "--data-dir=etcd", "--unsafe-no-fsync", "--log-level=warn", "--quota-backend-bytes=8589934592",
			"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
			"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer),
		c.run(filepath.Join(c.programs.kubernetes, APIServer), "--etcd-servers="+etcd,
			"--bind-address=127.0.0.1", "--secure-port="+ports[2], "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
			"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--token-auth-file=tokens.csv",
			"--authorization-mode=RBAC", "--allow-privileged",
			"--service-account-issuer="+c.server, "--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key",
			"--service-cluster-ip-range=10.96.0.0/16", "--http2-max-streams-per-connection=2000",
			"--etcd-compaction-interval=1m", // As in the clusters that yurtadm creates.
			"--audit-policy-file=audit.yaml", "--audit-log-path="+auditLog, "--audit-log-maxsize=100000"),
	); err != nil {
		return err
	}

	c.Kubeconfig = filepath.Join(c.Dir, admin+".conf")
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme), openyurt.AddToScheme(scheme)); err != nil {
		return err
	}
	if c.WithWatch, err = client.NewWithWatch(c.Config, client.Options{Scheme: scheme}); err != nil {
		return err
	}
	api, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return err
	}
	// The controller manager exits if the API server is not healthy within ten seconds.
	return c.Await(ctx, "the API server", func() error {
		return api.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// startClients starts the controller manager, the scheduler and kwok, with rate limits that are too high to have
// an effect.
func (c *Cluster) startClients(ctx context.Context) error {
	if err := c.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: adminGroup},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: adminGroup}},
	}); err != nil {
		return err
	}
	common := func(user string, args ...string) []string {
		return append(args, "--kubeconfig="+user+".conf", "--secure-port=0", "--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=5000")
	}
	return errors.Join(
		c.run(filepath.Join(c.programs.kubernetes, ControllerManager), common(ControllerManager,
			"--controllers=daemonset,deployment,replicaset,statefulset,garbagecollector,podgc,namespace,serviceaccount,nodelifecycle,taint-eviction-controller,clusterrole-aggregation,csrsigning",
			"--cluster-signing-cert-file=signer.crt", "--cluster-signing-key-file=signer.key",
			"--node-monitor-period="+(c.options.NodeLeaseDuration/12).String(), "--node-monitor-grace-period="+c.options.NodeLeaseDuration.String())...),
		c.run(filepath.Join(c.programs.kubernetes, Scheduler), common(Scheduler)...),
		c.write("kwok.yaml", kwokConfig),
		c.run(c.programs.kwok, "--kubeconfig="+filepath.Join(c.Dir, Kwok+".conf"), "--config="+filepath.Join(c.Dir, "kwok.yaml"), "--v=WARN",
			"--manage-nodes-with-label-selector="+uplinkStateLabel+"="+linkUp, "--node-lease-duration-seconds="+strconv.Itoa(int(c.options.NodeLeaseDuration.Seconds()))),
	)
}

// writeCredentials writes the API server's keys, and a token and kubeconfig for each user but the
// daemon controller, which gets only what its manifest grants.
func (c *Cluster) writeCredentials() error {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accounts, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	if err := c.writeSigner(); err != nil {
		return err
	}
	c.ca = certificate
	var tokens []byte
	// With these user names, API Priority and Fairness treats each program as on a real cluster. If they were
	// exempt, their bursts would starve the daemon controller and the Lease updates.
	for user, groups := range map[string]string{admin: "system:masters", ControllerManager: adminGroup, Scheduler: adminGroup, Kwok: adminGroup + ",system:nodes"} {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,system:%s,%[2]s,%q\n", token, user, groups)
		if err := c.writeKubeconfig(user, token); err != nil {
			return err
		}
	}
	return errors.Join(c.write("server.crt", certificate), c.write("server.key", key), c.write("accounts.key", accounts), c.write("tokens.csv", tokens))
}

// writeSigner writes the CA that signs approved certificate requests.
func (c *Cluster) writeSigner() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: Kwok}, key)
	if err != nil {
		return err
	}
	caPEM, caErr := cert.EncodeCertificates(ca)
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	return errors.Join(caErr, keyErr, c.write("signer.crt", caPEM), c.write("signer.key", keyPEM))
}

func (c *Cluster) writeKubeconfig(user, token string) error {
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{Kwok: {Server: c.server, CertificateAuthorityData: c.ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{Kwok: {Cluster: Kwok, AuthInfo: user}},
		CurrentContext: Kwok,
	}, filepath.Join(c.Dir, user+".conf"))
}

func (c *Cluster) write(name string, data []byte) error {
	return os.WriteFile(filepath.Join(c.Dir, name), data, 0o600)
}
