package edge

import (
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestOnlyANodeItselfAsksForItsServingCertificate(t *testing.T) {
	csr := requestFor(t, "till", certificatesv1.UsageServerAuth, "till")
	csr.Spec.Username, csr.Spec.Groups = nodeconfig.NodeUserPrefix+"scale", []string{nodeconfig.NodesGroup}
	_, _, err := servingRequest(csr)
	require.ErrorContains(t, err, "is not that node")

	csr.Spec.Username = nodeconfig.NodeUserPrefix + "till"
	_, name, err := servingRequest(csr)
	require.NoError(t, err)
	require.Equal(t, "till", name)
}

func TestWhatANodeMayServeAs(t *testing.T) {
	const yes, no, later = "approve", "deny", "wait"
	services := netip.MustParsePrefix("10.96.0.0/16")
	for hosts, want := range map[string]struct{ edge, cloud string }{
		"till 192.168.1.5 fd00::5": {yes, yes},
		"kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.cluster.local 10.96.0.1 169.254.2.1 127.0.0.1": {yes, no},

		"scale": {no, no}, "control-plane.yurtadm.internal": {no, no}, "192.168.1.6": {later, later}, "192.168.1.6 10.96.0.10": {no, no},
		"127.0.0.1": {yes, no}, "127.0.0.2": {no, no}, "::1": {no, no}, "169.254.2.2": {no, no}, "10.96.0.10": {no, no}, "0.0.0.0": {no, no},
	} {
		var asked x509.CertificateRequest
		for host := range strings.FieldsSeq(hosts) {
			if ip := net.ParseIP(host); ip != nil {
				asked.IPAddresses = append(asked.IPAddresses, ip)
			} else {
				asked.DNSNames = append(asked.DNSNames, host)
			}
		}
		for edge, want := range map[bool]string{true: want.edge, false: want.cloud} {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "till", Labels: map[string]string{openyurt.EdgeWorkerLabel: strconv.FormatBool(edge)}}}
			for shown := range strings.FieldsSeq("192.168.1.5 fd00::5 scale 127.0.0.1 127.0.0.2 ::1 169.254.2.2 10.96.0.10 0.0.0.0") {
				node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Address: shown})
			}
			got := yes
			if err := mayServe(node, &asked, services); errors.Is(err, errNotShown) {
				got = later
			} else if err != nil {
				got = no
			}
			require.Equal(t, want, got, "%s, at the edge: %t", hosts, edge)
		}
	}
	require.ErrorIs(t, mayServe(nil, &x509.CertificateRequest{}, services), errNotShown)
}
