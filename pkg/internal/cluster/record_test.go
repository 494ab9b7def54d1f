package cluster

import (
	"io"
	"net/netip"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func root(digit string) v1.Descriptor {
	return v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: strings.Repeat(digit, 64)}}
}

// firstFormat is a record as clusters have it. Every later release must read it.
func firstFormat(t *testing.T) (map[string][]byte, *record) {
	data := map[string][]byte{}
	for _, key := range []string{specKey, resolvedKey} {
		var err error
		data[key], err = os.ReadFile("testdata/record-v1alpha1/" + key)
		require.NoError(t, err)
	}
	r, err := decodeRecord(data)
	require.NoError(t, err)
	return data, r
}

func TestARecordIsReadWholeAndStoredWithoutTheOperatorsLogin(t *testing.T) {
	stored, r := firstFormat(t)
	require.Equal(t, member{"10.1.0.5", "till-1", netip.MustParseAddr("10.1.0.5")}, *r.member("10.1.0.5"))
	require.Equal(t, poolRecord{"one", &imageRef{"site-v2", r.Pools[0].Image.Root, "v1.36.8"}, []string{"kube-system/cni"}}, r.pins("one"))

	r.spec.Hosts[0].SSH = clusterfile.SSH{User: "ops", Key: "/home/a/key", KnownHosts: "/home/a/hosts", Password: "hunter2"}
	again, err := r.encode()
	require.NoError(t, err)
	require.Equal(t, string(stored[specKey]), string(again[specKey]))
	require.Equal(t, string(stored[resolvedKey]), string(again[resolvedKey]))
}

func TestARecordOfALaterFormatIsRefused(t *testing.T) {
	_, err := decodeRecord(map[string][]byte{resolvedKey: []byte("{apiVersion: yurtadm.io/v9, kind: ClusterRecord}")})
	require.ErrorContains(t, err, "use a newer yurtadm")
}

func TestInitTakesLeftOutSettingsFromTheClusterAndRefusesOthers(t *testing.T) {
	_, r := firstFormat(t)
	img := &image.Image{Root: r.Image.Root}
	require.NoError(t, r.checkSame(&clusterfile.Cluster{}, r.spec, img))

	asked := &clusterfile.Cluster{PodSubnet: netip.MustParsePrefix("10.0.0.0/8"), Kubelet: &kubelet.KubeletConfiguration{MaxPods: 7}, Origin: "Clusterfile:1"}
	r.stored = &corev1.Secret{}
	err := r.checkSame(asked, r.spec, &image.Image{Name: "other", Root: root("9")})
	require.Regexp(t, `(?s)image +is site-v1 .*, not other .*pod range +is 10.208.0.0/12, not 10.0.0.0/8.*KubeletConfiguration +differs`, err.Error())

	// Until the control plane has come up, a setting that kept it down can be corrected.
	r.stored, asked.PodSubnet = nil, r.spec.PodSubnet
	require.NoError(t, r.checkSame(asked, r.spec, img))
	r.takeCorrections(asked)
	require.EqualValues(t, 7, r.spec.Kubelet.MaxPods)
}

func TestTheStoreKeepsWhatRunsOrMayBeRolledBackTo(t *testing.T) {
	_, r := firstFormat(t)
	shared := image.Container{Name: "registry.k8s.io/pause:3", Root: root("a")}
	with := func(digit, name, containerDigit string) store.ClusterImage {
		return store.ClusterImage{Root: root(digit), Containers: []image.Container{shared, {Name: name, Root: root(containerDigit)}}}
	}
	clusters := []store.ClusterImage{
		with("3", "a.test/agent:3", "b"), with("4", "a.test/agent:3", "c"), with("5", "docker.io/library/web:1", "d"),
		with("1", "a.test/agent:1", "e"), with("2", "a.test/agent:2", "f"),
	}
	require.Equal(t, map[v1.Hash]string{
		root("1").Digest: "the cluster", root("2").Digest: "pool one", root("4").Digest: "a revision", root("5").Digest: "a Deployment",
	}, r.keepers(clusters, []kube.ImageUse{
		{Image: shared.Name, By: "every pod"},
		{Image: "a.test/agent:3@" + root("c").Digest.String(), By: "a revision"},
		{Image: "web:1", By: "a Deployment"},
	}))
}

func TestHomeNeverGuessesAClusterOrLosesOne(t *testing.T) {
	home := Home(t.TempDir())
	save := func(name string) *record {
		_, r := firstFormat(t)
		r.spec.Name = name
		c := &Cluster{home: home, out: ui.NewProgress(io.Discard, ui.Options{}), local: r.spec, record: r, kubeconfig: clientcmdapi.NewConfig()}
		require.NoError(t, c.save())
		return r
	}
	shops := save("shops")
	only, err := home.load("")
	require.NoError(t, err)
	require.Equal(t, "shops", only.Name)

	save("masts")
	_, err = home.load("")
	require.ErrorContains(t, err, "several clusters: masts, shops")
	_, err = home.load("../shops")
	require.ErrorContains(t, err, "--cluster takes one of: masts, shops")

	require.NoError(t, home.checkFree(shops.spec))
	shops.spec.Hosts[0].Address = "10.9.9.9"
	require.ErrorContains(t, home.checkFree(shops.spec), "already have a cluster named shops")
}

func TestHostAliasesLeaveOtherLinesAlone(t *testing.T) {
	office := []string{"10.0.0.1 office hq"}
	added := withAliases("127.0.0.1 localhost\n10.9.9.9 old # yurtadm\n::1 six", office)
	require.Equal(t, "127.0.0.1 localhost\n::1 six\n10.0.0.1 office hq # yurtadm\n", added)
	require.Equal(t, added+"1.2.3.4 theirs", withAliases(added+"1.2.3.4 theirs", office))
}
