//go:build e2e

package kwok_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
)

// joinScenario is the only scenario in which the controller may delete pods, because it replaces a node.
const joinScenario = "join"

type csr = certificatesv1.CertificateSigningRequest

// as returns a client that impersonates the user.
func (s *scenario) as(user string, groups ...string) client.Client {
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups}
	c, err := client.New(config, client.Options{Scheme: cluster.Scheme(), Mapper: cluster.RESTMapper()})
	s.must(err)
	return c
}

func (s *scenario) newKey() *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	s.must(err)
	return key
}

// requestCertificate requests a node's serving certificate, or without addresses its client certificate.
func (s *scenario) requestCertificate(as client.Client, node string, key *ecdsa.PrivateKey, addresses ...net.IP) *csr { //nolint:unparam // One test has one node.
	request := &csr{ObjectMeta: metav1.ObjectMeta{GenerateName: node + "-", Annotations: map[string]string{"yurtadm.io/arch": "arm64"}}}
	signer, use := certificatesv1.KubeAPIServerClientKubeletSignerName, certificatesv1.UsageClientAuth
	if len(addresses) > 0 {
		signer, use = certificatesv1.KubeletServingSignerName, certificatesv1.UsageServerAuth
	}
	var names []string
	if slices.ContainsFunc(addresses, net.IP.IsLoopback) { // as in yurthub's request
		names = []string{"kubernetes.default"}
	}
	text, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, names, addresses)
	s.must(err)
	request.Spec = certificatesv1.CertificateSigningRequestSpec{Request: text, SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, use}}
	s.must(as.Create(s.Context(), request))
	return request
}

// awaitDecision returns the id of the issued certificate, or the reason for the denial.
func (s *scenario) awaitDecision(request *csr) string {
	s.Helper()
	s.await("a decision on "+request.Name, func() error {
		s.must(read(s, request))
		if status := request.Status; len(status.Certificate) == 0 && (len(status.Conditions) == 0 || status.Conditions[0].Type != certificatesv1.CertificateDenied) {
			return fmt.Errorf("%+v", status)
		}
		return nil
	})
	if chain, err := cert.ParseCertsPEM(request.Status.Certificate); err == nil {
		return fmt.Sprintf("X509SHA256=%x", sha256.Sum256(chain[0].Raw))
	}
	return request.Status.Conditions[0].Message
}

// createBoundPod creates a pod that tolerates an unreachable node for ten seconds. v1 is the test agent's image.
func (s *scenario) createBoundPod(node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: s.meta(node), Spec: corev1.PodSpec{NodeName: node, Containers: s.template(v1).Spec.Containers}}
	pod.Spec.Tolerations = []corev1.Toleration{{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(10))}}
	s.create(pod)
	return pod
}

func TestANodeJoinsByTokenServesAndIsReplacedAndRemoved(t *testing.T) {
	s, ctx := newScenario(t, joinScenario), t.Context()
	const name, issued = "join-a", "X509SHA256="
	// The groups of a join token say which pool it may join and, with ":replace:", which node it may replace.
	const joiners = "system:bootstrappers:yurtadm"
	const poolGroup = joiners + ":pool:join-pool"
	// settings holds the cluster's settings for nodes. removed lists the revoked nodes: each key is a node name,
	// and its value has the IDs of the certificates that are still accepted for that name.
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "yurtadm-nodes"}}
	removed := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "yurtadm-removed-nodes"}}
	pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "join-pool"}, Spec: openyurt.NodePoolSpec{Labels: map[string]string{"yurtadm.io/site": "north"}}}
	// This binding replaces the Node authorizer, which the test cluster does not enable.
	kubelets := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "join-kubelets"}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "system:node"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: "system:nodes"}},
	}
	for _, object := range []client.Object{settings, removed, pool, kubelets} {
		s.create(object)
	}
	setCapacity := func(nodes int) {
		text := fmt.Sprintf("{apiVersion: yurtadm.io/v1alpha1, kind: NodesConfig, serviceSubnet: 10.96.0.0/16, nodeCapacity: %d}", nodes)
		edit(s, settings, func() { settings.Data = map[string]string{"cluster.yaml": text} })
	}
	token, key := s.as("system:bootstrap:abcdef", joiners, poolGroup), s.newKey()
	kubelet, node := s.as("system:node:"+name, "system:nodes"), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}

	const noPool = ""
	s.addNodes(2, noPool)
	setCapacity(2)
	require.Contains(t, s.awaitDecision(s.requestCertificate(token, name, key)), "is full")
	setCapacity(4096)
	require.Contains(t, s.awaitDecision(s.requestCertificate(token, name, key)), issued)
	require.Contains(t, s.awaitDecision(s.requestCertificate(token, name, key)), issued, "an interrupted join")
	require.Contains(t, s.awaitDecision(s.requestCertificate(token, name, s.newKey())), "the name join-a is in use")
	s.must(read(s, node))
	require.Subset(t, node.Labels, map[string]string{openyurt.NodePoolLabel: pool.Name, openyurt.EdgeWorkerLabel: "true", "yurtadm.io/site": "north"})

	for _, object := range []client.Object{pool, settings} {
		s.must(token.Get(ctx, client.ObjectKeyFromObject(object), object))
	}
	require.True(t, apierrors.IsForbidden(token.Get(ctx, client.ObjectKeyFromObject(removed), removed)))

	register := func(labels map[string]string) error {
		return kubelet.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
	}
	awaitForbidden := func(reason string, try func() error) {
		t.Helper()
		s.await(reason, func() error {
			if err := try(); !apierrors.IsForbidden(err) {
				return errors.Join(errors.New("not forbidden"), err)
			}
			return nil
		})
		require.ErrorContains(t, try(), reason)
	}
	awaitForbidden("may not set", func() error { return register(map[string]string{openyurt.NodePoolLabel: pool.Name}) })
	require.True(t, apierrors.IsAlreadyExists(register(nil)))
	for _, change := range []string{
		`{"labels":{"apps.openyurt.io/nodepool":"other"}}`, `{"labels":{"yurtadm.io/site":null}}`, `{"labels":null}`, `{"annotations":{"yurtadm.io/joined-with-key":""}}`,
		`{"annotations":{"apps.yurtadm.io/remote-shell":"true"}}`,
	} {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":`+change+`}`))
		require.ErrorContains(t, kubelet.Patch(ctx, node, patch), "a node may not set", change)
		require.ErrorContains(t, kubelet.Status().Patch(ctx, node, patch), "a node may not set", change)
	}

	// The pod CIDR decides which of the API server's connections a node receives.
	podCIDR := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"podCIDR":"10.244.7.0/24","podCIDRs":["10.244.7.0/24"]}}`))
	require.ErrorContains(t, kubelet.Patch(ctx, node, podCIDR), "its own podCIDR")
	claim := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.244.0.0/16"}, PodCIDR: "10.244.0.0/16"}}
	require.ErrorContains(t, kubelet.Create(ctx, claim), "its own podCIDR")
	s.must(s.as("admin", "system:masters").Patch(ctx, node, podCIDR))

	// This request is made before the node reports the address, so it is approved only later.
	early := s.requestCertificate(kubelet, name, key, net.ParseIP("192.0.2.7"))
	require.Contains(t, s.awaitDecision(s.requestCertificate(kubelet, name, key, net.ParseIP("10.96.0.10"))), "may not have a serving certificate for 10.96.0.10: loopback")
	s.must(kubelet.Status().Patch(ctx, node, client.RawPatch(types.MergePatchType, []byte(`{"status":{"addresses":[{"type":"InternalIP","address":"192.0.2.7"}]}}`))))
	require.Contains(t, s.awaitDecision(early), issued)

	hub := s.requestCertificate(kubelet, name, key, net.ParseIP("10.96.0.1"), net.ParseIP("127.0.0.1"))
	s.await("yurthub's request to be approved", func() error {
		if s.must(read(s, hub)); len(hub.Status.Conditions) == 0 {
			return errors.New("it is pending")
		}
		return nil
	})
	require.Equal(t, certificatesv1.CertificateApproved, hub.Status.Conditions[0].Type)
	chain, err := cert.ParseCertsPEM(hub.Status.Certificate)
	s.must(err)
	// yurthub's certificate is signed with a key that is then discarded, not by the cluster's CA, so no client
	// trusts it.
	require.Equal(t, "untrusted.yurtadm.internal", chain[0].Issuer.CommonName)
	require.True(t, key.PublicKey.Equal(chain[0].PublicKey))

	// Two nodes of the site report the same address, as can happen behind NAT.
	neighbour := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "join-c", Labels: pool.Spec.Labels},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.8"}}},
	}
	s.create(neighbour)
	s.must(kubelet.Status().Patch(ctx, node, client.RawPatch(types.MergePatchType,
		[]byte(`{"status":{"addresses":[{"type":"InternalIP","address":"192.0.2.7"},{"type":"InternalIP","address":"192.0.2.8"}]}}`))))
	require.Contains(t, s.awaitDecision(s.requestCertificate(kubelet, name, key, net.ParseIP("192.0.2.7"))), issued)
	require.Contains(t, s.awaitDecision(s.requestCertificate(kubelet, name, key, net.ParseIP("192.0.2.8"))), issued)
	s.must(cluster.Delete(ctx, neighbour))

	pod := s.createBoundPod(name)
	replacing, newKey := s.as("system:bootstrap:ghijkl", joiners, poolGroup, joiners+":replace:"+name), s.newKey()
	replacement := s.awaitDecision(s.requestCertificate(replacing, name, newKey))
	require.Contains(t, s.awaitDecision(s.requestCertificate(replacing, name, s.newKey())), "has already replaced")
	require.True(t, apierrors.IsNotFound(read(s, pod)))
	s.await("only the replacement to be allowed", func() error {
		if s.must(kubelet.Get(ctx, client.ObjectKeyFromObject(removed), removed)); removed.Data[name] != replacement {
			return fmt.Errorf("%q is not %q", removed.Data[name], replacement)
		}
		return nil
	})

	retried := s.awaitDecision(s.requestCertificate(replacing, name, newKey))
	s.await("the replacement's second certificate to be allowed", func() error {
		if s.must(read(s, removed)); removed.Data[name] != replacement+" "+retried {
			return fmt.Errorf("%q does not contain %q", removed.Data[name], retried)
		}
		return nil
	})

	edit(s, removed, func() { removed.Data[name] = "" })
	awaitForbidden("was removed", func() error { return register(nil) })
	s.must(cluster.Delete(ctx, node))
	// A node that is not in the list of revoked nodes can still register.
	unlisted := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "join-b"}}
	s.must(s.as("system:node:join-b", "system:nodes").Create(ctx, unlisted, client.DryRunAll))
}

func TestThePodsOfAnUnreachableEdgeNodeAreNotEvicted(t *testing.T) {
	s := newScenario(t, "autonomy")
	// duration is the value of OpenYurt's autonomy-duration annotation: how long pods stay on an unreachable edge
	// node before they are evicted. "0" means no limit.
	createUnreachableNodeWithPod := func(name, isEdge, duration string) *corev1.Pod {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{openyurt.EdgeWorkerLabel: isEdge}, Annotations: map[string]string{"node.openyurt.io/autonomy-duration": duration},
		}}
		s.nodes = append(s.nodes, name)
		s.create(node)
		return s.createBoundPod(name)
	}
	kept, bounded, evicted := createUnreachableNodeWithPod("autonomy-edge", "true", "0"), createUnreachableNodeWithPod("autonomy-bounded", "true", "1h"), createUnreachableNodeWithPod("autonomy-cloud", "false", "")
	s.await("the cloud node's pod to be evicted, and the bounded one to have its limit", func() error {
		// Reapply the taint on each attempt, because Kubernetes removes it when it first sees a node.
		for _, name := range s.nodes {
			taint := fmt.Appendf(nil, `{"spec":{"taints":[{"key":%q,"effect":"NoExecute"}]}}`, corev1.TaintNodeUnreachable)
			s.must(cluster.Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, client.RawPatch(types.MergePatchType, taint)))
		}
		s.must(errors.Join(read(s, evicted), read(s, bounded), read(s, kept)))
		if limit := bounded.Spec.Tolerations[0].TolerationSeconds; evicted.DeletionTimestamp == nil || limit == nil || *limit != 3600 {
			return errors.New("not yet")
		}
		return nil
	})
	require.Nil(t, kept.Spec.Tolerations[0].TolerationSeconds)
	require.Nil(t, kept.DeletionTimestamp)
	require.Nil(t, bounded.DeletionTimestamp)
}
