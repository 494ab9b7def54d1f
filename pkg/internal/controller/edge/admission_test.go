package edge

import (
	"cmp"
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func testKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) }

func requestFor(t *testing.T, name string, use certificatesv1.KeyUsage, hosts ...string) *signingRequest {
	text, err := cert.MakeCSRFromTemplate(testKey(), &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: nodeconfig.NodeUserPrefix + name, Organization: []string{nodeconfig.NodesGroup}}, DNSNames: hosts,
	})
	require.NoError(t, err)
	const pool, replacesNoNode = "shops", ""
	return &signingRequest{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{nodeconfig.ArchAnnotation: "arm64"}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, use},
			Groups: nodeconfig.NewTokenScope(pool, replacesNoNode),
		},
	}
}

func TestJoinRequestsAreAdmittedOrDenied(t *testing.T) {
	ours, err := parseJoinRequest(requestFor(t, "till", certificatesv1.UsageClientAuth))
	require.NoError(t, err)
	newNode := func(key, pool string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Labels: map[string]string{openyurt.NodePoolLabel: pool, openyurt.EdgeWorkerLabel: "true"}, Annotations: map[string]string{nodeconfig.JoinPublicKeyHashAnnotation: key},
		}}
	}
	controlPlane := newNode(ours.keyDigest, "shops")
	controlPlane.Labels[controlPlaneLabel] = ""

	for title, c := range map[string]struct {
		name, replaces, nodeType string
		existingNode             *corev1.Node
		change                   func(*signingRequest, *clusterState)
		want                     joinKind
		denial                   string
	}{
		"a free name":                 {want: joinAsNew},
		"an interrupted join":         {existingNode: newNode(ours.keyDigest, "shops"), want: joinResumed},
		"new hardware":                {replaces: "till", existingNode: newNode("old", "depot"), want: joinAsReplacement},
		"new hardware, node gone":     {replaces: "till", want: joinAsReplacement},
		"new hardware, second try":    {replaces: "till", existingNode: newNode(ours.keyDigest, "shops"), want: joinResumed},
		"new hardware, pod CIDR full": {replaces: "till", existingNode: newNode("old", "shops"), change: func(_ *signingRequest, s *clusterState) { s.nodeCount = 2 }, want: joinAsReplacement},
		"a used token":                {replaces: "till", existingNode: newNode("new", "shops"), change: func(_ *signingRequest, s *clusterState) { s.tokenUsedByKey = "new" }, denial: "already replaced"},
		"a used token, node gone":     {replaces: "till", change: func(_ *signingRequest, s *clusterState) { s.tokenUsedByKey = "new" }, denial: "already replaced"},
		"a used token, its own key":   {replaces: "till", existingNode: newNode("old", "shops"), change: func(_ *signingRequest, s *clusterState) { s.tokenUsedByKey = ours.keyDigest }, want: joinAsReplacement},
		"a name in use":               {existingNode: newNode("old", "shops"), denial: "yurtadm token create --replace till"},
		"the same key, another pool":  {existingNode: newNode(ours.keyDigest, "depot"), denial: "cannot change its pool"},
		"the same key, another type":  {existingNode: newNode(ours.keyDigest, "shops"), nodeType: cloudType, denial: "cannot change its pool or type"},
		"another name's token":        {replaces: "scale.1", denial: "only replaces the node scale.1"},
		"a control plane":             {replaces: "till", existingNode: controlPlane, denial: "in use by a control plane"},
		"the external endpoint":       {name: "api.example.com", denial: "in use by a control plane"},
		"the API's Service":           {name: "kubernetes.default.svc", denial: "mistaken for a pod or a Service"},
		"the API's own name":          {name: nodeconfig.ControlPlaneServerName, denial: "reserved"},
		"upper case":                  {name: "Till", denial: "not a valid node name"},
		"too long for a label":        {name: strings.Repeat("a", 64), denial: "not a valid node name"},
		"an unknown type":             {nodeType: "fog", denial: "is not a valid node type"},
		"no such pool":                {change: func(_ *signingRequest, s *clusterState) { s.pool = nil }, denial: "pool shops does not exist"},
		"edge in a Cloud pool":        {nodeType: edgeType, change: func(_ *signingRequest, s *clusterState) { s.pool.Spec.Type = openyurt.Cloud }, denial: "of type Cloud"},
		"a full pod subnet":           {change: func(_ *signingRequest, s *clusterState) { s.nodeCount = 2 }, denial: "is full"},
		"a token without a pool":      {change: func(r *signingRequest, _ *clusterState) { r.Spec.Groups = r.Spec.Groups[:1] }, denial: "not bound to a pool"},
		"no architecture":             {change: func(r *signingRequest, _ *clusterState) { r.Annotations = nil }, denial: "malformed"},
		"no PEM":                      {change: func(r *signingRequest, _ *clusterState) { r.Spec.Request = nil }, denial: "malformed"},
		"server auth":                 {change: func(r *signingRequest, _ *clusterState) { r.Spec.Usages[1] = certificatesv1.UsageServerAuth }, denial: "malformed"},
		"a host name": {
			change: func(r *signingRequest, _ *clusterState) {
				*r = *requestFor(t, "till", certificatesv1.UsageClientAuth, "till")
			}, denial: "malformed",
		},
	} {
		t.Run(title, func(t *testing.T) {
			csr := requestFor(t, cmp.Or(c.name, "till"), certificatesv1.UsageClientAuth)
			csr.Spec.Groups, csr.Annotations[nodeconfig.NodeTypeAnnotation] = nodeconfig.NewTokenScope("shops", c.replaces), c.nodeType
			s := clusterState{
				cluster: nodeconfig.Cluster{NodeCapacity: 2, ControlPlanes: []nodeconfig.Endpoint{{Host: "api.example.com"}}},
				pool:    &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "shops"}}, existingNode: c.existingNode, nodeCount: 1,
			}
			if c.change != nil {
				c.change(csr, &s)
			}
			var kind joinKind
			req, err := parseJoinRequest(csr)
			if err == nil {
				kind, err = req.admit(s)
			}
			if c.denial != "" {
				require.ErrorContains(t, err, c.denial)
			}
			require.Equal(t, c.want, kind, err)
		})
	}
}

func TestReplacedNodeLosesTheLabelsAndTaintsOfItsOldPool(t *testing.T) {
	north := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "north"}, Spec: openyurt.NodePoolSpec{
		Labels: map[string]string{nodeconfig.SiteLabel: "north"}, Taints: []corev1.Taint{{Key: "cold", Effect: corev1.TaintEffectNoSchedule}},
	}}
	var node corev1.Node
	require.NoError(t, joinRequest{name: "till", keyDigest: "old", arch: "amd64"}.applyTo(&node, north))
	require.Subset(t, node.Labels, map[string]string{nodeconfig.SiteLabel: "north", openyurt.EdgeWorkerLabel: "true"})
	require.Equal(t, north.Spec.Taints, node.Spec.Taints)

	depot := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "depot"}, Spec: openyurt.NodePoolSpec{Type: openyurt.Cloud}}
	require.NoError(t, joinRequest{name: "till", keyDigest: "new", arch: "arm64"}.applyTo(&node, depot))
	require.Equal(t, map[string]string{
		openyurt.NodePoolLabel: "depot", openyurt.EdgeWorkerLabel: "false", nodeconfig.ManagedProgramsLabel: "managed",
		corev1.LabelHostname: "till", corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64",
	}, node.Labels)
	require.Equal(t, map[string]string{nodeconfig.JoinPublicKeyHashAnnotation: "new"}, node.Annotations)
	require.Empty(t, node.Spec.Taints)
}
