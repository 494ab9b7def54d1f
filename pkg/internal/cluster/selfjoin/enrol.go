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

// joinKeyFile holds the node's key until it has its certificate. The cluster gives a name to a key,
// so a join that dies in between can claim the name again, and no other host can.
const joinKeyFile = "/etc/yurtadm-join.key"

// tokenIDFile names the token that the host joined with. A join that is run at every boot must not
// undo the node's removal.
const tokenIDFile = state.ConfigDir + "/token-id"

func (o Options) tokenID() string {
	id, _, _ := strings.Cut(o.Token, ".")
	return id
}

// enrolment gets this machine a name in the cluster, and a certificate for it.
type enrolment struct {
	options Options
	session *session.Session
	desired *state.Desired
	host    *session.Host
	// admitted says that the host's own certificate works. Otherwise enrol sets issued: a new one and its key.
	admitted bool
	issued   []byte
}

// logIn connects as the node if an earlier try got that far, and else by the token. It settles the pool.
func (e *enrolment) logIn(ctx context.Context) error {
	h := e.host
	if h.Has.KubeletCert != nil && h.Has.CACertHash == e.session.Cluster.CACertHash {
		if err := e.connect(render.KubeletUser()); err != nil {
			return err
		}
		var node corev1.Node
		switch err := e.session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, &node); {
		case err == nil && node.Labels[openyurt.NodePoolLabel] != "":
			if e.admitted, h.Pool = true, node.Labels[openyurt.NodePoolLabel]; e.options.Pool != "" && e.options.Pool != h.Pool {
				return failure.Refuse(fmt.Sprintf("this host is the node %s in pool %s", h.Name(), h.Pool), "a node cannot change its own pool; an operator can, with yurtadm pool move")
			}
			return nil
		case err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) && !apierrors.IsUnauthorized(err):
			return err
		case apierrors.IsForbidden(err):
			if used, _ := os.ReadFile(tokenIDFile); string(used) == e.options.tokenID() {
				return failure.Refuse("the node "+h.Name()+" was removed from the cluster", "to bring this host back, give it a new token, or run yurtadm reset first")
			}
		}
	}

	if err := e.connect(clientcmdapi.AuthInfo{Token: e.options.Token}); err != nil {
		return err
	}
	var review authenticationv1.SelfSubjectReview
	if err := e.session.API.Create(ctx, &review); apierrors.IsUnauthorized(err) {
		return e.options.badToken()
	} else if err != nil {
		return err
	}
	grant := nodeconfig.Grant(review.Status.UserInfo.Groups)
	switch h.Pool = grant.Pool(); {
	case h.Pool == "":
		return failure.Refuse("the token is for no pool", "make one with yurtadm token create --pool")
	case e.options.Pool != "" && e.options.Pool != h.Pool:
		return failure.Refuse(fmt.Sprintf("the token is for pool %s, not %s", h.Pool, e.options.Pool), "make one for that pool: yurtadm token create --pool "+e.options.Pool)
	}
	e.options.Name = cmp.Or(e.options.Name, grant.Replaces())
	return nil
}

func (e *enrolment) connect(user clientcmdapi.AuthInfo) error {
	var servers []string
	for _, endpoint := range e.options.ControlPlanes {
		servers = append(servers, endpoint.String())
	}
	return e.session.UseKubeconfig(session.KubeconfigOf("cluster", servers, e.desired.CACert, user))
}

// enrol asks the cluster for the node's certificate, and from then on acts as the node.
func (e *enrolment) enrol(ctx context.Context) error {
	if e.admitted {
		return nil
	}
	hadKey := session.IsFile(joinKeyFile) // An earlier try may hold a name with it.
	keyPEM, err := e.joinKey(ctx)
	if err != nil {
		return err
	}
	cert, err := e.request(ctx, keyPEM)
	if failure.IsPermanent(err) && !hadKey {
		return errors.Join(err, os.Remove(joinKeyFile))
	} else if err != nil {
		return err
	}
	e.issued = slices.Concat(cert, keyPEM)
	e.session.Out.Step(stepid.TLSBootstrap.Named(fmt.Sprintf("bootstrap node %s in pool %s", e.host.Name(), e.host.Pool)))
	if err := e.connect(clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: keyPEM}); err != nil {
		return err
	}
	// Under a name that was used before, a certificate counts only once the controller has seen it.
	return await.Until(ctx, "the cluster to accept the new certificate", 2*time.Minute, func(ctx context.Context) error {
		return e.session.API.Get(ctx, client.ObjectKey{Name: e.host.Name()}, &corev1.Node{})
	})
}

func (e *enrolment) joinKey(ctx context.Context) ([]byte, error) {
	keyPEM, err := os.ReadFile(joinKeyFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return keyPEM, err
	}
	if keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM(); err != nil {
		return nil, err
	}
	return keyPEM, e.host.Conn.Write(ctx, host.NewFile(joinKeyFile, 0o600, keyPEM))
}

func (e *enrolment) request(ctx context.Context, keyPEM []byte) ([]byte, error) {
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged\nremove it", joinKeyFile)
	}
	request := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "join-", Annotations: labels.Set{
			nodeconfig.ArchAnnotation: e.host.Has.Facts.Arch, nodeconfig.NodeTypeAnnotation: string(e.host.Type()),
		}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
			Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}
	subject := &pkix.Name{CommonName: constants.NodesUserPrefix + e.host.Name(), Organization: []string{constants.NodesGroup}}
	if request.Spec.Request, err = certutil.MakeCSR(key, subject, nil, nil); err != nil {
		return nil, err
	}
	if err := e.session.API.Create(ctx, request); err != nil {
		return nil, err
	}
	err = await.Until(ctx, "the cluster to admit node "+e.host.Name(), 2*time.Minute, func(ctx context.Context) error {
		if err := e.session.API.Get(ctx, client.ObjectKeyFromObject(request), request); err != nil {
			return err
		}
		for _, condition := range request.Status.Conditions {
			if condition.Type != certificatesv1.CertificateApproved {
				return await.GiveUp(failure.Permanent(fmt.Errorf("the cluster refuses this node. Nothing was changed.\n%s", condition.Message)))
			}
		}
		if len(request.Status.Certificate) == 0 {
			return errors.New("no answer; check the pods of the Deployment kube-system/yurt-daemon-controller")
		}
		return nil
	})
	return request.Status.Certificate, err
}

func (e *enrolment) keepCertificate() *steps.Step {
	return &steps.Step{
		Name: stepid.InstallKubeletCertificate.Named("install kubelet certificate"), On: e.hosts(),
		Done: func(context.Context, *session.Host) (bool, error) { return e.issued == nil, nil },
		Do: func(ctx context.Context, h *session.Host) error {
			if err := provision.InstallKubeletCertificate(ctx, h, e.issued); err != nil {
				return err
			}
			return errors.Join(h.Conn.Write(ctx, host.NewFile(tokenIDFile, 0o644, []byte(e.options.tokenID()))), os.Remove(joinKeyFile))
		},
	}
}

// kubeletMaySet foresees what the API would refuse once the host is half set up.
func kubeletMaySet(label string) bool {
	prefix, _, _ := strings.Cut(label, "/")
	within := func(domain string) bool { return strings.HasSuffix("."+prefix, "."+domain) }
	if within("kubernetes.io") || within("k8s.io") {
		return kubeletapis.IsKubeletLabel(label)
	}
	return !slices.Contains([]string{openyurt.NodePoolLabel, openyurt.EdgeWorkerLabel, nodeconfig.SiteLabel, nodeconfig.ProgramsLabel}, label)
}

// label sets the user's labels as the node, so the cluster refuses those that no kubelet may set.
func (e *enrolment) label() *steps.Step {
	node := &corev1.Node{}
	return &steps.Step{
		Name: stepid.LabelNode.Named("set labels"), On: e.hosts()[:min(1, len(e.options.Labels))],
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			err := e.session.API.Get(ctx, client.ObjectKey{Name: h.Name()}, node)
			return e.options.Labels.AsSelector().Matches(labels.Set(node.Labels)), err
		},
		Do: func(ctx context.Context, _ *session.Host) error {
			before := client.MergeFrom(node.DeepCopy())
			node.Labels = labels.Merge(node.Labels, e.options.Labels)
			return e.session.API.Patch(ctx, node, before)
		},
	}
}

func (e *enrolment) hosts() []*session.Host { return []*session.Host{e.host} }
