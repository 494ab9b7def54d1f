package edge

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/hubcert"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// statusPatience is how long a request may be ahead of its node's status. A kubelet asks again after a denial.
const statusPatience = 5 * time.Minute

// errNotShown marks a refusal that a node's next status may lift.
var errNotShown = errors.New("the cluster does not show")

func awaitsServing(csr *request) bool {
	return csr.Spec.SignerName == certificatesv1.KubeletServingSignerName && pending(csr)
}

func (a api) approveServing(ctx context.Context, csr *request) (done reconcile.Result, err error) {
	asked, name, err := servingRequest(csr)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	cluster, err := a.cluster(ctx)
	if err != nil {
		return done, err
	}
	node, err := find[corev1.Node](ctx, a, name)
	if err != nil {
		return done, err
	}
	if node != nil && atEdge(node) && slices.Contains(asked.DNSNames, "kubernetes.default") {
		return done, a.serveYurthub(ctx, csr, asked)
	}
	var planes corev1.NodeList
	if err := a.cache.List(ctx, &planes, client.HasLabels{controlPlaneLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return done, err
	}
	err = mayServe(node, asked, cluster, planes.Items)
	if age := time.Since(csr.CreationTimestamp.Time); errors.Is(err, errNotShown) && age < statusPatience {
		return reconcile.Result{RequeueAfter: max(200*time.Millisecond, age/10)}, nil
	}
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	return done, a.approve(ctx, csr, "the names and addresses are those of "+name)
}

// serveYurthub issues the certificate before it approves the request. Kubernetes' signer, which would
// use the cluster's CA, passes over a request that has one.
func (a api) serveYurthub(ctx context.Context, csr *request, asked *x509.CertificateRequest) (err error) {
	if len(csr.Status.Certificate) == 0 {
		names := hubcert.Names{Subject: asked.Subject, DNSNames: asked.DNSNames, IPAddresses: asked.IPAddresses}
		if csr.Status.Certificate, err = hubcert.Issue(names, asked.PublicKey); err != nil {
			return a.deny(ctx, csr, fmt.Errorf("the certificate request is malformed: %w", err))
		}
		if err := a.Status().Update(ctx, csr); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return a.approve(ctx, csr, "yurthub asks for the API server's names, so its certificate is not from the cluster's CA")
}

func servingRequest(csr *request) (*x509.CertificateRequest, string, error) {
	asked, name, err := parse(csr, certificatesv1.UsageServerAuth)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("the certificate request is malformed: %w", err)
	case name == "" || csr.Spec.Username != asked.Subject.CommonName || !slices.Contains(csr.Spec.Groups, nodeconfig.NodesGroup):
		return nil, "", fmt.Errorf("only the node %.300q may ask for its serving certificate, and %s is not that node", name, csr.Spec.Username)
	case len(asked.DNSNames)+len(asked.IPAddresses) == 0:
		return nil, "", errors.New("the certificate request is malformed: it names no host and no address")
	}
	return asked, name, nil
}

// mayServe says why a node, which is nil before it registers, may not have a serving certificate from
// the cluster's CA. A node writes its own status, so the addresses there prove nothing by themselves.
// Only the control planes' are reserved: NAT and DHCP give two nodes the same one, and a kubelet is checked by its name.
func mayServe(node *corev1.Node, asked *x509.CertificateRequest, cluster nodeconfig.Cluster, others []corev1.Node) error {
	if node == nil {
		return fmt.Errorf("%w this node; see why its kubelet has not registered", errNotShown)
	}
	// A control plane holds the CA's key, so there is nobody to protect from it. No other node may lock it out.
	trusted := metav1.HasLabel(node.ObjectMeta, controlPlaneLabel)
	taken := func(host string) error {
		if !metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel) { // yurtadm labels a control plane after its kubelet has registered.
			return fmt.Errorf("%w the node %s as a control plane, and %s stands for the API server; run `yurtadm apply`", errNotShown, node.Name, host)
		}
		return fmt.Errorf("the node %s may not serve as %s, which stands for the API server; give the node another name or address", node.Name, host)
	}
	for _, name := range asked.DNSNames {
		switch {
		case name != node.Name:
			return fmt.Errorf("the node %s may not serve as %.300q, only by its own name", node.Name, name)
		case !trusted && cluster.NamesAPIServer(name):
			return taken(name)
		}
	}
	var notShown error
	for _, ip := range asked.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		address = address.Unmap()
		owner := slices.IndexFunc(others, func(other corev1.Node) bool {
			return metav1.HasLabel(other.ObjectMeta, controlPlaneLabel) && shows(&other, address)
		})
		switch {
		case !address.IsGlobalUnicast() || cluster.ServiceSubnet.Contains(address) || cluster.PodSubnet.Contains(address):
			return fmt.Errorf("the node %s may not serve at %s: no loopback, link-local, multicast, pod or Service address is a node's own", node.Name, address)
		case !trusted && cluster.NamesAPIServer(address.String()):
			return taken(address.String())
		case !shows(node, address):
			notShown = fmt.Errorf("%w %s among the addresses of the node %s; check its kubelet's --node-ip", errNotShown, address, node.Name)
		case !trusted && owner >= 0:
			notShown = fmt.Errorf("%w %s as the address of %s alone, since the control plane %s has it too; give the node another address",
				errNotShown, address, node.Name, others[owner].Name)
		}
	}
	return notShown
}

func shows(node *corev1.Node, address netip.Addr) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(shown corev1.NodeAddress) bool {
		parsed, err := netip.ParseAddr(shown.Address)
		return err == nil && parsed.Unmap() == address
	})
}
