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
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// statusPatience is how long a request may be ahead of its node's status. A kubelet asks again after a denial.
const statusPatience = 5 * time.Minute

// errNotShown marks a refusal that the node's next status may lift.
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
	err = mayServe(node, asked, cluster.ServiceSubnet)
	if age := time.Since(csr.CreationTimestamp.Time); errors.Is(err, errNotShown) && age < statusPatience {
		return reconcile.Result{RequeueAfter: max(200*time.Millisecond, age/10)}, nil
	}
	if err != nil {
		return done, a.deny(ctx, csr, err)
	}
	return done, a.approve(ctx, csr, "the names and addresses are those of "+name)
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

// mayServe says why a node, which is nil before it registers, may not have a serving certificate.
func mayServe(node *corev1.Node, asked *x509.CertificateRequest, services netip.Prefix) error {
	if node == nil {
		return fmt.Errorf("%w this node; see why its kubelet has not registered", errNotShown)
	}
	var names, addresses []string
	if !namesAPIServer(node.Name) {
		names = append(names, node.Name)
	}
	if atEdge(node) {
		// yurthub stands in for the API server before the node's own pods.
		names = append(names, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local")
		addresses = append(addresses, services.Masked().Addr().Next().String(), "127.0.0.1", "169.254.2.1")
	}
	for _, name := range asked.DNSNames {
		if !slices.Contains(names, name) {
			return fmt.Errorf("the node %s may not serve as %.300q, only as %q", node.Name, name, names)
		}
	}
	var notShown error
	for _, ip := range asked.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		switch address = address.Unmap(); {
		case slices.Contains(addresses, address.String()):
		case !address.IsGlobalUnicast() || services.Contains(address):
			return fmt.Errorf("the node %s may not serve at %s: no loopback, link-local, multicast or Service address is a node's own", node.Name, address)
		case !shows(node, address):
			notShown = fmt.Errorf("%w %s among the addresses of the node %s; check its kubelet's --node-ip", errNotShown, address, node.Name)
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
