package edge

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/controller/pool"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	controlPlaneLabel   = "node-role.kubernetes.io/control-plane"
	edgeType, cloudType = "edge", "cloud"
)

// joinRequest is a machine's request to join. Its key is identified by the SHA-256 digest of the public key.
// The errors in this file are shown to the user who runs the join.
type joinRequest struct {
	name, keyDigest, arch, nodeType string
	// tokenScope is what the join token allows: a pool, and possibly the replacement of one node.
	tokenScope nodeconfig.TokenScope
	// tokenAnnotation is the name of the annotation that records which key has used the join token.
	tokenAnnotation string
}

func parseJoinRequest(csr *signingRequest) (joinRequest, error) {
	const malformed = "the certificate request is malformed: %w; join with the yurtadm version that the cluster runs"
	x509Request, name, err := parseNodeCSR(csr, certificatesv1.UsageClientAuth)
	if err != nil {
		return joinRequest{}, fmt.Errorf(malformed, err)
	}
	a := joinRequest{
		name: name, keyDigest: fmt.Sprintf("%x", sha256.Sum256(x509Request.RawSubjectPublicKeyInfo)), tokenScope: csr.Spec.Groups,
		arch: csr.Annotations[nodeconfig.ArchAnnotation], nodeType: csr.Annotations[nodeconfig.NodeTypeAnnotation],
		tokenAnnotation: usedTokenAnnotation(csr),
	}
	switch replaces := a.tokenScope.NodeToReplace(); {
	case len(x509Request.DNSNames)+len(x509Request.IPAddresses) > 0:
		return a, fmt.Errorf(malformed, errors.New("it contains DNS names or IP addresses"))
	case len(validation.IsDNS1123Label(a.arch)) > 0:
		return a, fmt.Errorf(malformed, fmt.Errorf("its annotation %s is %.70q, not an architecture such as amd64", nodeconfig.ArchAnnotation, a.arch))
	case !slices.Contains([]string{"", edgeType, cloudType}, a.nodeType):
		return a, fmt.Errorf("%.70q is not a valid node type; pass --node-type edge or cloud", a.nodeType)
	case a.tokenScope.Pool() == "":
		return a, errors.New("the token is not bound to a pool; create one with `yurtadm token create --pool POOL`")
	// The name is also the value of the hostname label.
	case len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0:
		return a, fmt.Errorf("%.300q is not a valid node name; pass a --node-name of at most 63 lower-case letters, digits, '-' and '.'", name)
	case replaces != "" && replaces != name:
		return a, fmt.Errorf("the token only replaces the node %s, and this one is named %s; pass --node-name %[1]s, or use another token", replaces, name)
	}
	return a, nil
}

// clusterState is the cluster state that is needed to decide on a joinRequest.
type clusterState struct {
	cluster nodeconfig.Cluster
	// pool is the token's pool, and existingNode is the Node that has the requested name. Either may be nil.
	pool         *openyurt.NodePool
	existingNode *corev1.Node
	nodeCount    int
	// tokenUsedByKey is the key of the machine that already used this token, if it is from `token create --replace`.
	tokenUsedByKey string
}

// joinKind is how a machine gets its node name.
type joinKind int

const (
	joinAsNew joinKind = iota + 1
	joinAsReplacement
	// joinResumed means that the Node was already created, by a join that was interrupted on either side.
	joinResumed
)

// admit returns how the machine gets its node name, or the reason to deny the join.
func (a joinRequest) admit(s clusterState) (joinKind, error) {
	// When the API server dials a name or an address, it uses the tunnel of the node that has that name.
	address, _ := netip.ParseAddr(a.name)
	switch {
	case s.cluster.PodSubnet.Contains(address), s.cluster.ServiceSubnet.Contains(address), strings.HasSuffix(a.name, ".svc"):
		return 0, fmt.Errorf("the name %s could be mistaken for a pod or a Service; pass another --node-name", a.name)
	case s.existingNode != nil && metav1.HasLabel(s.existingNode.ObjectMeta, controlPlaneLabel),
		slices.ContainsFunc(s.cluster.ControlPlanes, func(e nodeconfig.Endpoint) bool { return e.Host == a.name }):
		return 0, fmt.Errorf("the name %s is in use by a control plane, which no token can replace; pass another --node-name", a.name)
	case s.cluster.IsAPIServerName(a.name):
		return 0, fmt.Errorf("the name %s is reserved for the API server; pass another --node-name", a.name)
	case a.tokenScope.NodeToReplace() != "" && s.tokenUsedByKey != "" && s.tokenUsedByKey != a.keyDigest:
		return 0, fmt.Errorf("the token has already replaced the node %s with another machine; create a new one with `yurtadm token create --replace %[1]s`", a.name)
	case s.pool == nil:
		return 0, fmt.Errorf("the token's pool %s does not exist; create the pool, or use a token of one that `kubectl get nodepools` lists", a.tokenScope.Pool())
	case a.nodeType == edgeType && s.pool.Spec.Type == openyurt.Cloud:
		return 0, fmt.Errorf("the pool %s is of type Cloud and does not accept edge nodes; omit --node-type, or use the token of an Edge pool", s.pool.Name)
	case s.existingNode == nil && s.nodeCount >= s.cluster.NodeCapacity:
		return 0, fmt.Errorf("the pod subnet %s is full, as it has room for %d nodes; remove a node with `yurtadm node remove NAME`", s.cluster.PodSubnet, s.cluster.NodeCapacity)
	}
	sameKey := s.existingNode != nil && s.existingNode.Annotations[nodeconfig.JoinPublicKeyHashAnnotation] == a.keyDigest
	switch {
	case sameKey && s.existingNode.Labels[openyurt.NodePoolLabel] == s.pool.Name && isEdge(s.existingNode) == a.isEdge(s.pool):
		return joinResumed, nil
	case a.tokenScope.NodeToReplace() == a.name:
		return joinAsReplacement, nil
	case s.existingNode == nil:
		return joinAsNew, nil
	case sameKey:
		return 0, fmt.Errorf("the name %s is in use by an earlier join of this machine to the pool %s, and a node cannot change its pool or type; "+
			"join with the same pool and type, or first run `yurtadm node remove %[1]s`", a.name, s.existingNode.Labels[openyurt.NodePoolLabel])
	}
	return 0, fmt.Errorf("the name %s is in use by another node; pass another --node-name or, if this machine replaces that node, "+
		"use a token from `yurtadm token create --replace %[1]s`", a.name)
}

// isEdge reports whether the machine becomes an edge node. A pool's spec.type is Edge or Cloud. A Cloud pool has
// only cloud nodes. In an Edge pool, --node-type cloud makes the machine a cloud node.
func (a joinRequest) isEdge(p *openyurt.NodePool) bool {
	return p.Spec.Type != openyurt.Cloud && a.nodeType != cloudType
}

// applyTo sets the name, labels, annotations and taints of a new or existing Node for this request.
func (a joinRequest) applyTo(node *corev1.Node, p *openyurt.NodePool) error {
	if err := pool.ApplyAttributes(p, node); err != nil {
		return err
	}
	node.Name = a.name
	node.Labels[openyurt.NodePoolLabel] = p.Name
	node.Labels[openyurt.EdgeWorkerLabel] = strconv.FormatBool(a.isEdge(p))
	node.Labels[corev1.LabelHostname] = a.name
	node.Labels[corev1.LabelOSStable] = string(corev1.Linux)
	node.Labels[corev1.LabelArchStable] = a.arch
	// This label lets the daemon "programs" upgrade the binaries on the node.
	node.Labels[nodeconfig.ManagedProgramsLabel] = "managed"
	node.Annotations[nodeconfig.JoinPublicKeyHashAnnotation] = a.keyDigest
	return nil
}
