package edge

import (
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestOnlyTheNodeItselfMayRequestItsServingCertificate(t *testing.T) {
	const nodeName, dnsName = "till", "till"
	csr := requestFor(t, nodeName, certificatesv1.UsageServerAuth, dnsName)
	csr.Spec.Username, csr.Spec.Groups = nodeconfig.NodeUserPrefix+"scale", []string{nodeconfig.NodesGroup}
	_, _, err := parseServingRequest(csr)
	require.ErrorContains(t, err, "is not that node")

	csr.Spec.Username = nodeconfig.NodeUserPrefix + nodeName
	_, name, err := parseServingRequest(csr)
	require.NoError(t, err)
	require.Equal(t, nodeName, name)
}

func TestServingCertificateNamesAreValidated(t *testing.T) {
	const yes, no, later = "approve", "deny", "wait"
	cluster := nodeconfig.Cluster{
		ServiceSubnet: netip.MustParsePrefix("10.96.0.0/16"), PodSubnet: netip.MustParsePrefix("10.244.0.0/16"),
		ControlPlanes: []nodeconfig.Endpoint{{Host: "10.0.0.1"}}, APIServerNames: []string{"203.0.113.1", "*.api.example.com"},
	}
	newNode := func(name, addresses string, labels map[string]string) corev1.Node {
		node := corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		for reported := range strings.FieldsSeq(addresses) {
			node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Address: reported})
		}
		return node
	}
	inShop := map[string]string{openyurt.EdgeWorkerLabel: "true", nodeconfig.SiteLabel: "shop"}
	controlPlane := map[string]string{controlPlaneLabel: ""}
	others := []corev1.Node{newNode("scale", "192.168.1.7", inShop), newNode("cp", "10.0.0.2", controlPlane)}
	decide := func(node corev1.Node, hosts string) string {
		var x509Request x509.CertificateRequest
		for host := range strings.FieldsSeq(hosts) {
			if ip := net.ParseIP(host); ip != nil {
				x509Request.IPAddresses = append(x509Request.IPAddresses, ip)
			} else {
				x509Request.DNSNames = append(x509Request.DNSNames, host)
			}
		}
		switch err := validateServingCert(&node, &x509Request, cluster, others); {
		case errors.Is(err, errNotReported):
			return later
		case err != nil:
			return no
		}
		return yes
	}
	// The node's status reports every address that it requests.
	for want, requests := range map[string][]string{
		yes:   {"till 192.168.1.5 fd00::5"},
		later: {"10.0.0.2"},
		no: {
			"scale", nodeconfig.ControlPlaneServerName, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "10.96.0.1", "169.254.2.1", "127.0.0.1",
			"10.0.0.1", "::ffff:10.0.0.1", "203.0.113.1", "10.244.3.4", "192.168.1.7 10.96.0.10", "127.0.0.2", "::1", "0.0.0.0",
		},
	} {
		for _, hosts := range requests {
			require.Equal(t, want, decide(newNode("till", hosts, inShop), hosts), hosts)
		}
	}
	require.Equal(t, later, decide(newNode("till", "", inShop), "192.168.1.6"))
	require.Equal(t, no, decide(newNode("eu.api.example.com", "", inShop), "eu.api.example.com"))
	require.Equal(t, later, decide(newNode("cp1", "10.0.0.1", nil), "cp1 10.0.0.1"), "a control plane that has no labels yet")
	require.Equal(t, yes, decide(newNode("cp1", "10.0.0.1 192.168.1.5", controlPlane), "cp1 10.0.0.1 192.168.1.5"))
	require.Equal(t, yes, decide(newNode("till", "192.168.1.7", inShop), "192.168.1.7"), "an address that another node has too")
	require.ErrorIs(t, validateServingCert(nil, &x509.CertificateRequest{}, cluster, nil), errNotReported)
}
