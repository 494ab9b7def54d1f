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

// nodeStatusTimeout is how long a request waits for its node's status to match it. A kubelet retries after a denial.
const nodeStatusTimeout = 5 * time.Minute

// errNotReported marks a failed check that may pass after the node's next status update.
var errNotReported = errors.New("the cluster does not report")

func isPendingServingCert(csr *signingRequest) bool {
	return csr.Spec.SignerName == certificatesv1.KubeletServingSignerName && isPending(csr)
}

// approveServing approves or denies a request for a kubelet's or yurthub's serving certificate.
func (a api) approveServing(ctx context.Context, csr *signingRequest) (done reconcile.Result, err error) {
	x509Request, name, err := parseServingRequest(csr)
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	cluster, err := a.readClusterConfig(ctx)
	if err != nil {
		return done, err
	}
	node, err := getOrNil[corev1.Node](ctx, a, name)
	if err != nil {
		return done, err
	}
	// yurthub stands in for the API server on an edge node, so its request has the API server's names.
	if node != nil && isEdge(node) && slices.Contains(x509Request.DNSNames, "kubernetes.default") {
		return done, a.issueYurthubCert(ctx, csr, x509Request)
	}
	var controlPlanes corev1.NodeList
	if err := a.cache.List(ctx, &controlPlanes, client.HasLabels{controlPlaneLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return done, err
	}
	err = validateServingCert(node, x509Request, cluster, controlPlanes.Items)
	if age := time.Since(csr.CreationTimestamp.Time); errors.Is(err, errNotReported) && age < nodeStatusTimeout {
		return reconcile.Result{RequeueAfter: max(200*time.Millisecond, age/10)}, nil
	}
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	return done, a.approve(ctx, csr, "the names and addresses belong to "+name)
}

// issueYurthubCert issues the certificate before it approves the request. Kubernetes' signer, which would use the
// cluster's CA, skips a request that already has a certificate.
func (a api) issueYurthubCert(ctx context.Context, csr *signingRequest, x509Request *x509.CertificateRequest) (err error) {
	if len(csr.Status.Certificate) == 0 {
		names := hubcert.Names{Subject: x509Request.Subject, DNSNames: x509Request.DNSNames, IPAddresses: x509Request.IPAddresses}
		if csr.Status.Certificate, err = hubcert.Issue(names, x509Request.PublicKey); err != nil {
			return a.deny(ctx, csr, fmt.Errorf("the certificate request is malformed: %w", err))
		}
		if err := a.Status().Update(ctx, csr); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	return a.approve(ctx, csr, "yurthub requests the API server's names, so its certificate is not signed by the cluster's CA")
}

func parseServingRequest(csr *signingRequest) (*x509.CertificateRequest, string, error) {
	x509Request, name, err := parseNodeCSR(csr, certificatesv1.UsageServerAuth)
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("the certificate request is malformed: %w", err)
	case name == "" || csr.Spec.Username != x509Request.Subject.CommonName || !slices.Contains(csr.Spec.Groups, nodeconfig.NodesGroup):
		return nil, "", fmt.Errorf("only the node %.300q may request its serving certificate, and %s is not that node", name, csr.Spec.Username)
	case len(x509Request.DNSNames)+len(x509Request.IPAddresses) == 0:
		return nil, "", errors.New("the certificate request is malformed: it contains no DNS name and no IP address")
	}
	return x509Request, name, nil
}

// validateServingCert checks whether a node may get a serving certificate from the cluster's CA. node is nil
// before it registers. A node writes its own status, so the addresses there prove nothing by themselves. Only
// the control planes' addresses are reserved: with NAT and DHCP two nodes can have the same address, and a
// kubelet is verified by its name.
func validateServingCert(node *corev1.Node, x509Request *x509.CertificateRequest, cluster nodeconfig.Cluster, others []corev1.Node) error {
	if node == nil {
		return fmt.Errorf("%w this node; check why its kubelet has not registered", errNotReported)
	}
	// A control plane has the CA's key, so restricting its certificate protects nothing. Other nodes must not be able
	// to block a control plane's request.
	trusted := metav1.HasLabel(node.ObjectMeta, controlPlaneLabel)
	reservedError := func(host string) error {
		// A node that joined by token has this label from the start. One without it may be a control plane, which
		// yurtadm labels only after its kubelet has registered.
		if !metav1.HasLabel(node.ObjectMeta, openyurt.EdgeWorkerLabel) {
			return fmt.Errorf("%w the node %s as a control plane, and %s is reserved for the API server; run `yurtadm apply`", errNotReported, node.Name, host)
		}
		return fmt.Errorf("the node %s may not have a serving certificate for %s, which is reserved for the API server; give the node another name or address", node.Name, host)
	}
	for _, name := range x509Request.DNSNames {
		switch {
		case name != node.Name:
			return fmt.Errorf("the node %s may not have a serving certificate for %.300q, only for its own name", node.Name, name)
		case !trusted && cluster.IsAPIServerName(name):
			return reservedError(name)
		}
	}
	var notReported error
	for _, ip := range x509Request.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		address = address.Unmap()
		owner := slices.IndexFunc(others, func(other corev1.Node) bool {
			return metav1.HasLabel(other.ObjectMeta, controlPlaneLabel) && hasAddress(&other, address)
		})
		switch {
		case !address.IsGlobalUnicast() || cluster.ServiceSubnet.Contains(address) || cluster.PodSubnet.Contains(address):
			return fmt.Errorf("the node %s may not have a serving certificate for %s: loopback, link-local, multicast, pod and Service addresses are not allowed", node.Name, address)
		case !trusted && cluster.IsAPIServerName(address.String()):
			return reservedError(address.String())
		case !hasAddress(node, address):
			notReported = fmt.Errorf("%w %s among the addresses of the node %s; check its kubelet's --node-ip", errNotReported, address, node.Name)
		case !trusted && owner >= 0:
			notReported = fmt.Errorf("%w %s as the address of %s alone, since the control plane %s has it too; give the node another address",
				errNotReported, address, node.Name, others[owner].Name)
		}
	}
	return notReported
}

func hasAddress(node *corev1.Node, address netip.Addr) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(reported corev1.NodeAddress) bool {
		parsed, err := netip.ParseAddr(reported.Address)
		return err == nil && parsed.Unmap() == address
	})
}
