package clusterfile

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	sealerv1 "github.com/sealerio/sealer/types/api/v1"
	sealerv2 "github.com/sealerio/sealer/types/api/v2"
	sealerhash "github.com/sealerio/sealer/utils/hash"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubeadmv3 "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta3"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

func TestSealerV2FileIsParsed(t *testing.T) {
	c, warnings, err := Parse("f", []byte(sample(t, "sealer-v2.yaml")), "/site")
	require.NoError(t, err)
	// The values "planted-N" are the sample's secrets, which another test searches for in output.
	args := []kubeadm.Arg{{Name: "audit-log-maxage", Value: "7"}, {Name: "oidc-client-secret", Value: "planted-4"}}
	requireSame(t, &Cluster{
		Name: "plant", Image: "edge:v1.36", SSH: SSH{User: "root", Port: 22, Password: "planted-2"},
		Hosts: []Host{
			{Address: "10.0.0.11", ControlPlane: true},
			{Address: "10.0.0.21", Env: map[string]string{"data-dir": "/data"}, SSH: SSH{User: "ops", Passphrase: "planted-3"}},
		},
		ServiceSubnet: netip.MustParsePrefix("10.100.0.0/20"),
		Env:           map[string]string{"SvcCIDR": "10.100.0.0/20", "GREETING": `it's $(here) "twice"`, "DB_PASSWORD": "planted-1"},
		HostAliases:   []corev1.HostAlias{{IP: "10.0.0.2", Hostnames: []string{"db", "db.example.com"}}},
		Kubeadm: &kubeadm.ClusterConfiguration{
			TypeMeta:  typeMeta(kubeadmVersion, kindKubeadm),
			APIServer: kubeadm.APIServer{ControlPlaneComponent: kubeadm.ControlPlaneComponent{ExtraArgs: args}},
		},
		KubeProxy: &kubeproxy.KubeProxyConfiguration{TypeMeta: typeMeta(kubeProxyVersion, kindKubeProxy), Mode: "ipvs"},
		Configs:   []FileEdit{{Name: "login", Path: "manifests/login.yaml", Process: []Processor{ToSecret}, Data: "word: planted-5\n"}},
		Application: Application{Launch: []string{"store", "till"}, Apps: []App{{
			Name: "store", Env: map[string]string{"SIZE": "10", "URL": "postgres://store:planted-6@db/store"},
			Commands: []string{"kubectl apply -f store.yaml"},
			Files:    []FileEdit{{App: "store", Path: "values.yaml", Merge: true, Data: "replicas: 2"}},
		}}},
	}, c)

	var subjects []string
	for _, w := range warnings {
		name, _, _ := strings.Cut(w.String(), " has no effect: ")
		subjects = append(subjects, name)
	}
	require.Equal(t, []string{
		"f:13: spec.containerRuntime", `f:20: the taint "node-role.kubernetes.io/master-"`, `f:22: the role "db"`,
		"f:28: kubernetesVersion", "f:29: controlPlaneEndpoint apiserver.cluster.local", "f:31: apiServer.timeoutForControlPlane",
		"f:37: InitConfiguration.nodeRegistration.criSocket", `f:51: the Plugin "names"`,
	}, subjects)
}

func TestSealerV1FileIsParsed(t *testing.T) {
	requireSame(t, &Cluster{
		Name: "depot", Image: "edge:v1.36", SSH: SSH{User: "root"},
		Hosts:     []Host{{Address: "10.0.0.11", ControlPlane: true}, {Address: "10.0.0.21"}, {Address: "10.0.0.22"}},
		PodSubnet: netip.MustParsePrefix("100.64.0.0/10"), ServiceSubnet: netip.MustParsePrefix("10.96.0.0/22"),
		Kubeadm: &kubeadm.ClusterConfiguration{
			TypeMeta: typeMeta(kubeadmVersion, kindKubeadm), APIServer: kubeadm.APIServer{CertSANs: []string{"api.example.com"}},
		},
	}, parse(t, sample(t, "sealer-v1.yaml")))
}

func TestSealerEncryptedPasswordIsDecrypted(t *testing.T) {
	saved, err := sealerhash.AesEncrypt([]byte("hunter2"))
	require.NoError(t, err)
	c := parse(t, minimal+"    ssh: {passwd: "+saved+"}\n  ssh: {encrypted: true, passwd: "+saved+"}\n")
	require.Equal(t, []Secret{"hunter2", "hunter2"}, []Secret{c.SSH.Password, c.Hosts[0].SSH.Password})
}

func TestEveryFieldOfSealerAndOfOlderKubeadmIsKnown(t *testing.T) {
	var compare func(upstream, ours reflect.Type)
	compare = func(upstream, ours reflect.Type) {
		known := nestedFields(ours)
		for _, f := range nestedFields(upstream) {
			i := slices.IndexFunc(known, func(k field) bool { return k.name == f.name })
			require.GreaterOrEqual(t, i, 0, "%s has the field %s", upstream, f.name)
			if !known[i].isIgnored() {
				compare(f.typ, known[i].typ)
			}
		}
	}
	compare(reflect.TypeFor[sealerv1.ClusterSpec](), reflect.TypeFor[clusterSpec]())
	compare(reflect.TypeFor[sealerv2.ClusterSpec](), reflect.TypeFor[clusterSpec]())
	compare(reflect.TypeFor[sealerv1.ConfigSpec](), reflect.TypeFor[configSpec]())
	compare(reflect.TypeFor[sealerv2.ApplicationSpec](), reflect.TypeFor[applicationSpec]())
	compare(reflect.TypeFor[kubeadmv3.ClusterConfiguration](), reflect.TypeFor[kubeadm.ClusterConfiguration]())
	compare(reflect.TypeFor[kubeadmv3.InitConfiguration](), reflect.TypeFor[kubeadm.InitConfiguration]())
	compare(reflect.TypeFor[kubeadmv3.JoinConfiguration](), reflect.TypeFor[kubeadm.JoinConfiguration]())
}

func TestFileEditsMatchSealer(t *testing.T) {
	for name, test := range map[string]struct {
		edit FileEdit
		old  []byte
		want string
	}{
		"overwrite":             {FileEdit{Data: "new"}, []byte("old"), "new"},
		"merge with no file":    {FileEdit{Merge: true, Data: "a: 1"}, nil, "a: 1"},
		"merge every document":  {FileEdit{Merge: true, Data: "a:\n  b: 010\nl: [3]"}, []byte("a:\n  b: 1\n  c: 2\nl: [1, 2]\n---\nd: 4"), "a:\n  b: 010\n  c: 2\nl: [3]\n---\nd: 4\na:\n  b: 010\nl: [3]\n"},
		"merge beside an alias": {FileEdit{Merge: true, Data: "a: {b: 2}"}, []byte("a: &x {b: 1}\nc: *x"), "a: {b: 2}\nc: {b: 1}\n"},
		"whole text":            {FileEdit{Process: []Processor{ToJSON, ToBase64}, Data: "a: 1"}, nil, "eyJhIjoxfQ=="},
		"each value":            {FileEdit{Process: []Processor{EachValue, ToJSON, ToBase64}, Data: "c:\n  a: 1"}, nil, "c: eyJhIjoxfQ==\n"},
		"into a Secret":         {FileEdit{Process: []Processor{ToSecret}, Data: "b: hi"}, []byte("kind: Secret\ndata:\n  a: eA=="), "kind: Secret\ndata:\n  a: eA==\n  b: aGk=\n"},
	} {
		got, err := test.edit.Apply(test.old)
		require.NoError(t, err, name)
		require.Equal(t, test.want, string(got), name)
	}
	_, err := FileEdit{Path: "run.sh", Merge: true, Data: "a: 1"}.Apply([]byte("echo hi"))
	require.ErrorContains(t, err, "run.sh in the image is not a YAML mapping")
}
