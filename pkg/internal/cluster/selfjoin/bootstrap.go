package selfjoin

import (
	"cmp"
	"context"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	kubeletapis "k8s.io/kubelet/pkg/apis"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/provision"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// joinKeyFile stores the node's private key until it has its certificate. The cluster reserves a node name for
// a key, so an interrupted join can request the name again, and no other host can.
const joinKeyFile = "/etc/yurtadm-join.key"

// tokenIDFile stores the ID of the token that the host joined with. A removed node is then not joined again with
// that token, even if the host runs the join command at every boot.
const tokenIDFile = state.ConfigDir + "/token-id"

func (o Options) tokenID() string {
	id, _, _ := strings.Cut(o.Token, ".")
	return id
}

func (o Options) hasJoinedWithToken() bool {
	used, _ := os.ReadFile(tokenIDFile)
	return string(used) == o.tokenID()
}

// joiner obtains a node name in the cluster for this machine, and a certificate for that name.
type joiner struct {
	options Options
	session *session.Session
	desired *state.Desired
	host    *session.Host
	// hasValidCert is true if the host's existing certificate is accepted. Otherwise bootstrapTLS sets issuedCertAndKey
	// to a new certificate and its key.
	hasValidCert     bool
	issuedCertAndKey []byte
}

// authenticate connects as the node if an earlier attempt installed a certificate, and otherwise with the token. It
// also determines the pool.
func (j *joiner) authenticate(ctx context.Context) error {
	h := j.host
	if h.Observed.KubeletCert != nil && h.Observed.CACertHash == j.session.Cluster.CACertHash {
		if err := j.connect(render.KubeletUser()); err != nil {
			return err
		}
		var node corev1.Node
		switch err := j.session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node); {
		case err == nil && node.Labels[openyurt.NodePoolLabel] != "":
			if j.hasValidCert, h.Pool = true, node.Labels[openyurt.NodePoolLabel]; j.options.Pool != "" && j.options.Pool != h.Pool {
				return failure.Refuse(fmt.Sprintf("this host is already node %s in pool %s", h.Name(), h.Pool), "a node cannot change its own pool; an operator can, with yurtadm pool move")
			}
			return nil
		case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err):
			return err
		case apierrors.IsForbidden(err) && j.options.hasJoinedWithToken():
			return failure.Refuse("node "+h.Name()+" was removed from the cluster", "to join this host again, use a new token, or run yurtadm reset first")
		case apierrors.IsUnauthorized(err) && j.options.hasJoinedWithToken() && time.Now().After(h.Observed.KubeletCert.NotAfter):
			// The API server does not tell an expired certificate's owner whether the node was removed.
			return failure.Refuse("node "+h.Name()+" has already joined with this token, and its certificate has expired",
				"yurt-node renews it, unless the node was removed: see journalctl -u yurt-node")
		}
	}

	if err := j.connect(clientcmdapi.AuthInfo{Token: j.options.Token}); err != nil {
		return err
	}
	var review authenticationv1.SelfSubjectReview
	if err := j.session.API.Create(ctx, &review); apierrors.IsUnauthorized(err) {
		return j.options.invalidTokenError()
	} else if err != nil {
		return err
	}
	scope := nodeconfig.TokenScope(review.Status.UserInfo.Groups)
	switch h.Pool = scope.Pool(); {
	case h.Pool == "":
		return failure.Refuse("the token has no pool", "create one with yurtadm token create --pool")
	case j.options.Pool != "" && j.options.Pool != h.Pool:
		return failure.Refuse(fmt.Sprintf("the token is for pool %s, not %s", h.Pool, j.options.Pool), "create one for that pool: yurtadm token create --pool "+j.options.Pool)
	}
	// A token for replacing a host specifies the node name that the new host takes over.
	j.options.Name = cmp.Or(j.options.Name, scope.NodeToReplace())
	return nil
}

func (j *joiner) connect(user clientcmdapi.AuthInfo) error {
	var servers []string
	for _, endpoint := range j.options.ControlPlanes {
		servers = append(servers, endpoint.String())
	}
	return j.session.UseKubeconfig(session.NewKubeconfig("cluster", servers, j.desired.CACert, user))
}

// bootstrapTLS requests the node's certificate from the cluster, and then reconnects as the node.
func (j *joiner) bootstrapTLS(ctx context.Context) error {
	if j.hasValidCert {
		return nil
	}
	hadKey := session.IsFile(joinKeyFile) // An earlier attempt may have reserved a name with it.
	keyPEM, err := j.readOrCreateJoinKey(ctx)
	if err != nil {
		return err
	}
	cert, err := j.requestCertificate(ctx, keyPEM)
	if failure.IsPermanent(err) && !hadKey {
		return errors.Join(err, os.Remove(joinKeyFile))
	} else if err != nil {
		return err
	}
	j.issuedCertAndKey = slices.Concat(cert, keyPEM)
	j.session.Out.Step(stepid.TLSBootstrap.Named(fmt.Sprintf("bootstrap node %s in pool %s", j.host.Name(), j.host.Pool)))
	if err := j.connect(clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: keyPEM}); err != nil {
		return err
	}
	// For a reused node name, a certificate is accepted only after the daemon controller has added it to that name's
	// entry in the list of revoked nodes.
	return await.Until(ctx, "the cluster to accept the new certificate", 2*time.Minute, func(ctx context.Context) error {
		return j.session.API.Get(ctx, client.ObjectKey{Name: j.host.Name()}, &corev1.Node{})
	})
}

func (j *joiner) readOrCreateJoinKey(ctx context.Context) ([]byte, error) {
	keyPEM, err := os.ReadFile(joinKeyFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return keyPEM, err
	}
	if keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, err
	}
	return keyPEM, j.host.Conn.Write(ctx, host.NewFile(joinKeyFile, 0o600, keyPEM))
}

func (j *joiner) requestCertificate(ctx context.Context, keyPEM []byte) ([]byte, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid private key\nremove the file", joinKeyFile)
	}
	request := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "join-", Annotations: labels.Set{
			nodeconfig.ArchAnnotation: j.host.Observed.Facts.Arch, nodeconfig.NodeTypeAnnotation: string(j.host.Type()),
		}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}
	subject := &pkix.Name{CommonName: constants.NodesUserPrefix + j.host.Name(), Organization: []string{constants.NodesGroup}}
	if request.Spec.Request, err = certutil.MakeCSR(key, subject, nil, nil); err != nil {
		return nil, err
	}
	if err := j.session.API.Create(ctx, request); err != nil {
		return nil, err
	}
	err = await.Until(ctx, "a signed certificate for node "+j.host.Name(), 2*time.Minute, func(ctx context.Context) error {
		if err := j.session.API.Get(ctx, client.ObjectKeyFromObject(request), request); err != nil {
			return err
		}
		for _, condition := range request.Status.Conditions {
			if condition.Type != certificatesv1.CertificateApproved {
				return await.Permanent(failure.Permanent(fmt.Errorf("the cluster denied this node's certificate signing request. Nothing was changed.\n%s", condition.Message)))
			}
		}
		if len(request.Status.Certificate) == 0 {
			return errors.New("the certificate signing request is pending; check the pods of the Deployment kube-system/yurt-daemon-controller")
		}
		return nil
	})
	return request.Status.Certificate, err
}

func (j *joiner) installCertificate() *steps.Step {
	return &steps.Step{
		Name: stepid.InstallKubeletCertificate.Named("install kubelet certificate"), Targets: j.hosts(),
		Done: func(context.Context, *session.Host) (bool, error) { return j.issuedCertAndKey == nil, nil },
		Do: func(ctx context.Context, h *session.Host) error {
			if err := provision.InstallKubeletCertificate(ctx, h, j.issuedCertAndKey); err != nil {
				return err
			}
			return errors.Join(h.Conn.Write(ctx, host.NewFile(tokenIDFile, 0o644, []byte(j.options.tokenID()))), os.Remove(joinKeyFile))
		},
	}
}

// isAllowedKubeletLabel reports whether a kubelet may set a label. The API server would reject it only after the host
// is partly set up.
func isAllowedKubeletLabel(label string) bool {
	prefix, _, _ := strings.Cut(label, "/")
	inDomain := func(domain string) bool { return strings.HasSuffix("."+prefix, "."+domain) }
	if inDomain("kubernetes.io") || inDomain("k8s.io") {
		return kubeletapis.IsKubeletLabel(label)
	}
	return !slices.Contains([]string{openyurt.NodePoolLabel, openyurt.EdgeWorkerLabel, nodeconfig.SiteLabel, nodeconfig.ManagedProgramsLabel}, label)
}

// setLabels sets the user's labels with the node's credentials, so the API server rejects those that a kubelet
// may not set. The step has no target if there are no labels.
func (j *joiner) setLabels() *steps.Step {
	node := &corev1.Node{}
	return &steps.Step{
		Name: stepid.LabelNode.Named("set labels"), Targets: j.hosts()[:min(1, len(j.options.Labels))],
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			err := j.session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, node)
			return j.options.Labels.AsSelector().Matches(labels.Set(node.Labels)), err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			before := client.MergeFrom(node.DeepCopy())
			node.Labels = labels.Merge(node.Labels, j.options.Labels)
			return j.session.API.Patch(ctx, node, before)
		},
	}
}

func (j *joiner) hosts() []*session.Host { return []*session.Host{j.host} }
