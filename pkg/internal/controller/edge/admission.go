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

// applicant is a machine that asks to join. The errors of this file are shown to its user.
type applicant struct {
	name, key, arch, nodeType string
	grant                     nodeconfig.Grant
	tokenAnnotation           string
}

func applicantOf(csr *request) (applicant, error) {
	const malformed = "the certificate request is malformed: %w; join with the yurtadm of the cluster's release"
	asked, name, err := parse(csr, certificatesv1.UsageClientAuth)
	if err != nil {
		return applicant{}, fmt.Errorf(malformed, err)
	}
	a := applicant{
		name: name, key: fmt.Sprintf("%x", sha256.Sum256(asked.RawSubjectPublicKeyInfo)), grant: csr.Spec.Groups,
		arch: csr.Annotations[nodeconfig.ArchAnnotation], nodeType: csr.Annotations[nodeconfig.NodeTypeAnnotation],
		tokenAnnotation: usedTokenAnnotation(csr),
	}
	switch replaces := a.grant.Replaces(); {
	case len(asked.DNSNames)+len(asked.IPAddresses) > 0:
		return a, fmt.Errorf(malformed, errors.New("it names hosts or addresses"))
	case len(validation.IsDNS1123Label(a.arch)) > 0:
		return a, fmt.Errorf(malformed, fmt.Errorf("its annotation %s is %.70q, not a CPU such as amd64", nodeconfig.ArchAnnotation, a.arch))
	case !slices.Contains([]string{"", edgeType, cloudType}, a.nodeType):
		return a, fmt.Errorf("%.70q is no node type; pass --node-type edge or cloud", a.nodeType)
	case a.grant.Pool() == "":
		return a, errors.New("the token is for no pool; make one with `yurtadm token create --pool POOL`")
	// The name is also the value of the hostname label.
	case len(validation.IsDNS1123Subdomain(name))+len(validation.IsValidLabelValue(name)) > 0:
		return a, fmt.Errorf("%.300q is not a valid node name; pass a --node-name of at most 63 lower-case letters, digits, '-' and '.'", name)
	case replaces != "" && replaces != name:
		return a, fmt.Errorf("the token only replaces the node %s, and this one is named %s; pass --node-name %[1]s, or use another token", replaces, name)
	}
	return a, nil
}

// situation is what the cluster holds that bears on an applicant.
type situation struct {
	cluster nodeconfig.Cluster
	// pool is the token's, and holder the Node of the applicant's name. Either may be nil.
	pool   *openyurt.NodePool
	holder *corev1.Node
	nodes  int
	// tokenKey is the key that the applicant's token has admitted as a replacement, if any.
	tokenKey string
}

// admission is the way in which an applicant comes by its name.
type admission int

const (
	asNew admission = iota + 1
	asReplacement
	// asBefore finds its Node made, by a join that was cut short on either side.
	asBefore
)

func (a applicant) admit(s situation) (admission, error) {
	// The API server sends what it dials by a name or an address down the tunnel of a node that is called so.
	address, _ := netip.ParseAddr(a.name)
	switch {
	case s.cluster.PodSubnet.Contains(address), s.cluster.ServiceSubnet.Contains(address), strings.HasSuffix(a.name, ".svc"):
		return 0, fmt.Errorf("the name %s could be taken for a pod or a Service; pass another --node-name", a.name)
	case s.holder != nil && metav1.HasLabel(s.holder.ObjectMeta, controlPlaneLabel),
		slices.ContainsFunc(s.cluster.ControlPlanes, func(e nodeconfig.Endpoint) bool { return e.Host == a.name }):
		return 0, fmt.Errorf("the name %s is in use by a control plane, which no token can replace; pass another --node-name", a.name)
	case s.cluster.NamesAPIServer(a.name):
		return 0, fmt.Errorf("the name %s is reserved for the API server; pass another --node-name", a.name)
	case a.grant.Replaces() != "" && s.tokenKey != "" && s.tokenKey != a.key:
		return 0, fmt.Errorf("the token has already replaced the node %s with another machine; make a new one with `yurtadm token create --replace %[1]s`", a.name)
	case s.pool == nil:
		return 0, fmt.Errorf("the token's pool %s does not exist; create the pool, or use a token of one that `kubectl get nodepools` lists", a.grant.Pool())
	case a.nodeType == edgeType && s.pool.Spec.Type == openyurt.Cloud:
		return 0, fmt.Errorf("the pool %s is of type Cloud and takes no edge node; leave out --node-type, or use the token of an Edge pool", s.pool.Name)
	case s.holder == nil && s.nodes >= s.cluster.NodeCapacity:
		return 0, fmt.Errorf("the pod range %s is full, as it holds %d nodes; free a place with `yurtadm node remove NAME`", s.cluster.PodSubnet, s.cluster.NodeCapacity)
	}
	own := s.holder != nil && s.holder.Annotations[nodeconfig.KeyAnnotation] == a.key
	switch {
	case own && s.holder.Labels[openyurt.NodePoolLabel] == s.pool.Name && atEdge(s.holder) == a.atEdge(s.pool):
		return asBefore, nil
	case a.grant.Replaces() == a.name:
		return asReplacement, nil
	case s.holder == nil:
		return asNew, nil
	case own:
		return 0, fmt.Errorf("the name %s is in use by an earlier join of this machine to the pool %s, and a node cannot change its pool or type; "+
			"join as before, or first run `yurtadm node remove %[1]s`", a.name, s.holder.Labels[openyurt.NodePoolLabel])
	}
	return 0, fmt.Errorf("the name %s is in use by another node; pass another --node-name or, if this machine takes that node's place, "+
		"use a token from `yurtadm token create --replace %[1]s`", a.name)
}

func (a applicant) atEdge(p *openyurt.NodePool) bool {
	return p.Spec.Type != openyurt.Cloud && a.nodeType != cloudType
}

// describe makes a Node, new or not, the applicant's.
func (a applicant) describe(node *corev1.Node, p *openyurt.NodePool) error {
	if err := pool.Give(p, node); err != nil {
		return err
	}
	node.Name = a.name
	node.Labels[openyurt.NodePoolLabel] = p.Name
	node.Labels[openyurt.EdgeWorkerLabel] = strconv.FormatBool(a.atEdge(p))
	node.Labels[corev1.LabelHostname] = a.name
	node.Labels[corev1.LabelOSStable] = string(corev1.Linux)
	node.Labels[corev1.LabelArchStable] = a.arch
	node.Labels[nodeconfig.ProgramsLabel] = "managed"
	node.Annotations[nodeconfig.KeyAnnotation] = a.key
	return nil
}
