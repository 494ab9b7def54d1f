package cluster

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/cluster-bootstrap/token/jws"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"k8s.io/kubernetes/cmd/kubeadm/app/util/pubkeypin"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestVersionRules(t *testing.T) {
	require.NoError(t, errors.Join(checkStep("v1.36.8", "v1.36.8"), checkStep("v1.36.8", "v1.37.0")))
	require.ErrorContains(t, checkStep("v1.36.8", "v1.36.7"), "downgrade")
	require.ErrorContains(t, checkStep("v1.36.8", "v1.38.0"), "move to 1.37 first")

	for version, allowed := range map[string]bool{"v1.36.8": true, "v1.33.0": true, "v1.36.9": false, "v1.32.9": false, "": true} {
		require.Equal(t, allowed, checkSkew("v1.36.8", &image.Image{Kubernetes: version}) == nil, version)
	}
	nodes := []corev1.Node{{}, {ObjectMeta: metav1.ObjectMeta{Name: "till"}, Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: "v1.33.5"}}}}
	require.NoError(t, errors.Join(checkKubelets(nodes, "v1.36.8"), checkNoDowngrade(nodes, &image.Image{Kubernetes: "v1.33.5"})))
	require.ErrorContains(t, checkKubelets(nodes, "v1.37.0"), "node till runs the kubelet v1.33.5")
	require.ErrorContains(t, checkNoDowngrade(nodes, &image.Image{Kubernetes: "v1.33.4"}), "--allow-downgrade")
}

func TestSettingsThatCannotChangeAreRefusedByName(t *testing.T) {
	_, stored := firstFormat(t)
	_, file := firstFormat(t)
	require.NoError(t, stored.checkFixed(&clusterfile.Cluster{}, file.spec))
	file.spec.ServiceSubnet = netip.MustParsePrefix("10.97.0.0/16")
	file.spec.Kubeadm = &kubeadm.ClusterConfiguration{
		Etcd:              kubeadm.Etcd{Local: &kubeadm.LocalEtcd{DataDir: "/data/etcd"}},
		ControllerManager: kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{{Name: "node-cidr-mask-size", Value: "25"}}},
	}
	findHost(file.spec, "10.1.0.5").ControlPlane, file.pool("one").Cloud = true, true
	require.Regexp(t, `(?s)service range.*node-cidr-mask-size.*etcd's dataDir.*10.1.0.5 .*role.*pool one .*type`, stored.checkFixed(file.spec, file.spec))
}

func TestStatusWarnsOnceAHostThirtyDaysAhead(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	in := func(days int) metav1.Time { return metav1.NewTime(now.AddDate(0, 0, days)) }
	require.Equal(t, []string{"b.crt on two expired on 2029-12-31; run yurtadm certs renew", "ca.crt on three expires on 2030-01-31; yurtadm cannot replace a CA"},
		certWarnings([]Certificate{{"one", "a.crt", false, in(31)}, {"two", "a.crt", false, in(5)}, {"two", "b.crt", false, in(-1)}, {"three", "ca.crt", true, in(30)}}, now))
}

func TestAJoiningNodeTrustsOnlyTheCAThatIsVouchedFor(t *testing.T) {
	ours, err := pki.New()
	require.NoError(t, err)
	certs, err := certutil.ParseCertsPEM(ours.CA.Public)
	require.NoError(t, err)
	info := func(ca []byte, secret string) corev1.ConfigMap {
		text, err := clientcmd.Write(clientcmdapi.Config{Clusters: map[string]*clientcmdapi.Cluster{"": {CertificateAuthorityData: ca}}})
		require.NoError(t, err)
		signature, err := jws.ComputeDetachedSignature(string(text), "abcdef", secret)
		require.NoError(t, err)
		return corev1.ConfigMap{Data: map[string]string{"kubeconfig": string(text), "jws-kubeconfig-abcdef": signature}}
	}
	const secret = "0123456789abcdef"
	byToken := SelfJoin{Token: "abcdef." + secret}
	byHash := SelfJoin{Token: byToken.Token, CACertHashes: []string{pubkeypin.Hash(certs[0])}}
	for _, join := range []SelfJoin{byToken, byHash} {
		ca, err := join.vouch(info(ours.CA.Public, secret), true)
		require.NoError(t, err)
		require.Equal(t, ours.CA.Public, ca)
	}
	_, err = byToken.vouch(info(ours.CA.Public, "fedcba9876543210"), true)
	require.True(t, isRefusal(err))
	_, err = byHash.vouch(info(append(ours.CA.Public, ours.EtcdCA.Public...), secret), true)
	require.True(t, isRefusal(err), "a second CA must not ride along with the right one")
}

func TestKubeletSettingsReachNodesAsTyped(t *testing.T) {
	img := &image.Image{Kubernetes: "v1.36.8", Containers: []image.Container{{Name: yurtNodeImage + ":1"}, {Name: sandboxImage + ":1"}}}
	spec := &clusterfile.Cluster{Kubelet: &kubelet.KubeletConfiguration{ProviderID: "$(POD_UID) $$ \"'\n{{.}} 杭州"}}
	spec.Default()
	manifest, err := programsDaemon(img, spec)
	require.NoError(t, err)
	var daemon apps.UnitedDaemonSet
	require.NoError(t, yaml.UnmarshalStrict([]byte(manifest.YAML), &daemon))
	variable := daemon.Spec.Template.Spec.InitContainers[0].Env[1]
	require.NotContains(t, variable.Value, "$")
	offer, err := release.Parse[release.Offer]([]byte(variable.Value))
	require.NoError(t, err)
	var arrived kubelet.KubeletConfiguration
	require.NoError(t, yaml.Unmarshal([]byte(offer.Settings[0].Text), &arrived))
	require.Equal(t, spec.Kubelet.ProviderID, arrived.ProviderID)
}

func TestOnlyNamedChecksCanBeIgnored(t *testing.T) {
	p, machines := bareHosts()
	machines[2].facts.Listeners, machines[2].facts.Disks, p.ignore = map[int]string{10250: ""}, oneDisk(1), []string{"port-10250"}
	require.ErrorContains(t, p.all(machines), "has 1 B free")
	require.Equal(t, []string{"192.168.0.3: port 10250 is in use by another program"}, p.ignored)
	p.ignore = []string{"all"}
	require.NoError(t, p.all(machines))
	machines[2].caSum = "theirs"
	require.ErrorContains(t, p.all(machines), "belongs to another Kubernetes cluster")
}
