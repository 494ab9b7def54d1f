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

func requestFor(t *testing.T, name string, use certificatesv1.KeyUsage, hosts ...string) *request {
	text, err := cert.MakeCSRFromTemplate(testKey(), &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: nodeconfig.NodeUserPrefix + name, Organization: []string{nodeconfig.NodesGroup}}, DNSNames: hosts,
	})
	require.NoError(t, err)
	return &request{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{nodeconfig.ArchAnnotation: "arm64"}},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: text, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, use}, Groups: nodeconfig.NewGrant("shops", ""),
		},
	}
}

func TestWhoMayJoin(t *testing.T) {
	ours, err := applicantOf(requestFor(t, "till", certificatesv1.UsageClientAuth))
	require.NoError(t, err)
	holder := func(key, pool string) *corev1.Node {
		return &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Labels: map[string]string{openyurt.NodePoolLabel: pool, openyurt.EdgeWorkerLabel: "true"}, Annotations: map[string]string{nodeconfig.KeyAnnotation: key},
		}}
	}
	plane := holder(ours.key, "shops")
	plane.Labels[controlPlaneLabel] = ""

	for title, c := range map[string]struct {
		name, replaces, nodeType string
		holder                   *corev1.Node
		change                   func(*request, *situation)
		want                     admission
		denial                   string
	}{
		"a free name":                {want: asNew},
		"a join that was cut short":  {holder: holder(ours.key, "shops"), want: asBefore},
		"new hardware":               {replaces: "till", holder: holder("old", "depot"), want: asReplacement},
		"new hardware, node gone":    {replaces: "till", want: asReplacement},
		"new hardware, second try":   {replaces: "till", holder: holder(ours.key, "shops"), want: asBefore},
		"new hardware, range full":   {replaces: "till", holder: holder("old", "shops"), change: func(_ *request, s *situation) { s.nodes = 2 }, want: asReplacement},
		"a used token":               {replaces: "till", holder: holder("new", "shops"), change: func(_ *request, s *situation) { s.tokenKey = "new" }, denial: "already replaced"},
		"a used token, node gone":    {replaces: "till", change: func(_ *request, s *situation) { s.tokenKey = "new" }, denial: "already replaced"},
		"a used token, its own key":  {replaces: "till", holder: holder("old", "shops"), change: func(_ *request, s *situation) { s.tokenKey = ours.key }, want: asReplacement},
		"a name in use":              {holder: holder("old", "shops"), denial: "yurtadm token create --replace till"},
		"the same key, another pool": {holder: holder(ours.key, "depot"), denial: "cannot change its pool"},
		"the same key, another type": {holder: holder(ours.key, "shops"), nodeType: cloudType, denial: "cannot change its pool or type"},
		"another name's token":       {replaces: "scale.1", denial: "only replaces the node scale.1"},
		"a control plane":            {replaces: "till", holder: plane, denial: "in use by a control plane"},
		"the outside endpoint":       {name: "api.example.com", denial: "in use by a control plane"},
		"the API's Service":          {name: "kubernetes.default.svc", denial: "taken for a pod or a Service"},
		"the API's own name":         {name: nodeconfig.ServerName, denial: "reserved"},
		"upper case":                 {name: "Till", denial: "not a valid node name"},
		"too long for a label":       {name: strings.Repeat("a", 64), denial: "not a valid node name"},
		"an unknown type":            {nodeType: "fog", denial: "is no node type"},
		"no such pool":               {change: func(_ *request, s *situation) { s.pool = nil }, denial: "pool shops does not exist"},
		"edge in a Cloud pool":       {nodeType: edgeType, change: func(_ *request, s *situation) { s.pool.Spec.Type = openyurt.Cloud }, denial: "of type Cloud"},
		"a full range":               {change: func(_ *request, s *situation) { s.nodes = 2 }, denial: "is full"},
		"a token of no pool":         {change: func(r *request, _ *situation) { r.Spec.Groups = r.Spec.Groups[:1] }, denial: "for no pool"},
		"no CPU":                     {change: func(r *request, _ *situation) { r.Annotations = nil }, denial: "malformed"},
		"no PEM":                     {change: func(r *request, _ *situation) { r.Spec.Request = nil }, denial: "malformed"},
		"server auth":                {change: func(r *request, _ *situation) { r.Spec.Usages[1] = certificatesv1.UsageServerAuth }, denial: "malformed"},
		"a host name": {
			change: func(r *request, _ *situation) { *r = *requestFor(t, "till", certificatesv1.UsageClientAuth, "till") }, denial: "malformed",
		},
	} {
		t.Run(title, func(t *testing.T) {
			csr := requestFor(t, cmp.Or(c.name, "till"), certificatesv1.UsageClientAuth)
			csr.Spec.Groups, csr.Annotations[nodeconfig.NodeTypeAnnotation] = nodeconfig.NewGrant("shops", c.replaces), c.nodeType
			s := situation{
				cluster: nodeconfig.Cluster{NodeCapacity: 2, ControlPlanes: []nodeconfig.Endpoint{{Host: "api.example.com"}}},
				pool:    &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "shops"}}, holder: c.holder, nodes: 1,
			}
			if c.change != nil {
				c.change(csr, &s)
			}
			var how admission
			who, err := applicantOf(csr)
			if err == nil {
				how, err = who.admit(s)
			}
			if c.denial != "" {
				require.ErrorContains(t, err, c.denial)
			}
			require.Equal(t, c.want, how, err)
		})
	}
}

func TestAReplacedNodeLosesWhatItsOldPoolGave(t *testing.T) {
	north := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "north"}, Spec: openyurt.NodePoolSpec{
		Labels: map[string]string{nodeconfig.SiteLabel: "north"}, Taints: []corev1.Taint{{Key: "cold", Effect: corev1.TaintEffectNoSchedule}},
	}}
	var node corev1.Node
	require.NoError(t, applicant{name: "till", key: "old", arch: "amd64"}.describe(&node, north))
	require.Subset(t, node.Labels, map[string]string{nodeconfig.SiteLabel: "north", openyurt.EdgeWorkerLabel: "true"})
	require.Equal(t, north.Spec.Taints, node.Spec.Taints)

	depot := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "depot"}, Spec: openyurt.NodePoolSpec{Type: openyurt.Cloud}}
	require.NoError(t, applicant{name: "till", key: "new", arch: "arm64"}.describe(&node, depot))
	require.Equal(t, map[string]string{
		openyurt.NodePoolLabel: "depot", openyurt.EdgeWorkerLabel: "false", nodeconfig.ProgramsLabel: "managed",
		corev1.LabelHostname: "till", corev1.LabelOSStable: "linux", corev1.LabelArchStable: "arm64",
	}, node.Labels)
	require.Equal(t, map[string]string{nodeconfig.KeyAnnotation: "new"}, node.Annotations)
	require.Empty(t, node.Spec.Taints)
}
