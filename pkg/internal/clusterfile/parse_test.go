package clusterfile

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
)

const (
	head    = "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec:\n"
	minimal = head + "  hosts:\n  - ips: [10.0.0.1]\n    roles: [master]\n"
)

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return string(data)
}

func parse(t testing.TB, text string) *Cluster {
	t.Helper()
	c, _, err := Parse("Clusterfile", []byte(text), "/site")
	require.NoError(t, err)
	return c
}

// check parses, defaults and validates a file, as commands do.
func check(text string) error {
	c, _, err := Parse("Clusterfile", []byte(text), "/site")
	if err != nil {
		return err
	}
	c.Default()
	return c.Validate()
}

func requireSame(t testing.TB, want, got *Cluster, options ...cmp.Option) {
	t.Helper()
	noLocation := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".DefinedAt" }, cmp.Ignore())
	require.Empty(t, cmp.Diff(want, got, append(options, noLocation, cmpopts.EquateComparable(netip.Prefix{}))...))
}

func TestFileIsParsedAndDefaulted(t *testing.T) {
	home, err := os.UserHomeDir()
	require.NoError(t, err)
	dir, err := filepath.Abs("testdata")
	require.NoError(t, err)
	c, warnings, err := Load("testdata/shops.yaml")
	require.NoError(t, err)
	require.Empty(t, warnings)
	c.Default()
	require.NoError(t, c.Validate())

	ops := SSH{User: "ops", Port: 2222, Key: filepath.Join(home, ".ssh/id_ed25519")}
	edge := func(address string) Host {
		return Host{
			Address: address, Pool: "hangzhou", Labels: map[string]string{"camera": "true"},
			Taints: []corev1.Taint{{Key: "site", Value: "shop", Effect: corev1.TaintEffectNoSchedule}},
			SSH:    SSH{User: "pi", Port: 2222, Key: ops.Key, Password: "0123456"},
		}
	}
	requireSame(t, &Cluster{
		Name: "shops", Image: filepath.Join(dir, "dist/edge-v1.36.tar"), ImageKey: filepath.Join(dir, "cosign.pub"), SSH: ops,
		Hosts: []Host{
			{Address: "10.0.0.11", ControlPlane: true, SSH: ops}, {Address: "10.0.0.12", ControlPlane: true, SSH: ops},
			{Address: "10.0.0.13", ControlPlane: true, SSH: ops}, edge("10.1.0.5"), edge("till-7"),
		},
		Pools:     []Pool{{Name: "hangzhou", Image: "registry.example.com/site:v2"}},
		PodSubnet: netip.MustParsePrefix("10.32.0.0/12"), ServiceSubnet: netip.MustParsePrefix("10.96.0.0/16"), DNSDomain: "cluster.local",
		Kubeadm: &kubeadm.ClusterConfiguration{
			TypeMeta:  typeMeta(kubeadmVersion, kindKubeadm),
			APIServer: kubeadm.APIServer{ControlPlaneComponent: kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{{Name: "audit-log-maxage", Value: "7"}}}},
		},
		Kubelet: &kubelet.KubeletConfiguration{
			TypeMeta: typeMeta(kubeletVersion, kindKubelet),
			MaxPods:  60, FailSwapOn: new(false), SyncFrequency: metav1.Duration{Duration: 30 * time.Second},
		},
	}, c)
	require.Equal(t, "testdata/shops.yaml:15", c.Hosts[4].DefinedAt)
}

func asUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEquivalentEncodingsAndSpellingsGiveSameCluster(t *testing.T) {
	clean := sample(t, "shops.yaml")
	with := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"CRLF":                    with("\n", "\r\n"),
		"CR":                      with("\n", "\r"),
		"byte order mark":         byteOrderMark + clean,
		"joined files":            with("---\n", "---\n"+byteOrderMark),
		"UTF-16 from PowerShell":  asUTF16(byteOrderMark+with("\n", "\r\n"), binary.LittleEndian),
		"UTF-16, big-endian":      asUTF16(byteOrderMark+clean, binary.BigEndian),
		"no final newline":        strings.TrimSpace(clean),
		"empty documents":         "---\n# none\n---\n" + clean + "---\n",
		"comments":                with("\n", " # 商店\n"),
		"tab on a blank line":     with("spec:\n", "spec:\n\t\n"),
		"anchors":                 with("metadata:", "x-login: &login {user: nobody, port: 2222}\nmetadata:", "    port: 2222", "    <<: *login"),
		"port as a string":        with("2222", `"2222"`),
		"no quotes":               with(`"`, ""),
		"other role names":        with("[master]", "[Control-Plane]", "[node]", "WORKER"),
		"a pool implies node":     with("    roles: [node]\n", ""),
		"a range":                 with("10.0.0.11, 10.0.0.12, 10.0.0.13", "10.0.0.11 - 10.0.0.13"),
		"addresses in one string": with("[10.1.0.5, till-7]", "10.1.0.5,  till-7"),
		"relative paths":          with("dist/", "./x/../dist/", "cosign", "../site/cosign"),
		"yes and no":              with("false", "No"),
	} {
		t.Run(name, func(t *testing.T) {
			require.NotEqual(t, clean, text)
			requireSame(t, parse(t, clean), parse(t, text))
		})
	}
}

func TestScalarsAreUsedAsTyped(t *testing.T) {
	for _, text := range []string{"0123456", "1e10", "yes", "0x1F", "1_000", "1.10", "2026-01-01", "12:30", "TRUE", `a"b'c $HOME $(id)`, "密码"} {
		c := parse(t, minimal+"    labels:\n      k: "+text+"\n  ssh:\n    passwd: "+text+"\n  env:\n    K: "+text)
		require.Equal(t, []string{text, text, text}, []string{string(c.SSH.Password), c.Hosts[0].Labels["k"], c.Env["K"]})
	}
}

func TestMisparsedPasswordIsReportedWithoutItsValue(t *testing.T) {
	for _, ssh := range []string{
		"passwd: !hunter2", "passwd: *hunter2", "passwd: &hunter2", "passwd: @hunter2", "passwd: [hunter2]", "passwd: {hunter2}",
		"passwd: null", "passwd:hunter2", "passwd=hunter2", "{passwd:hunter2}", "{passwd: a,hunter2}", `passwd: "\hunter2"`,
		"password: hunter2", "port: hunter2", "{encrypted: true, passwd: hunter2}", "{encrypted: true, passwd: hunter2AAAAAAAAAAAAAAA==}",
	} {
		_, warnings, err := Parse("Clusterfile", []byte(minimal+"  ssh:\n    "+ssh+"\n"), "")
		output := fmt.Sprint(warnings, err)
		require.Contains(t, output, "Clusterfile:8: ", ssh)
		require.NotContains(t, output, "hunter2", ssh)
	}
}

func TestErrorReportsLineAndSuggestsFix(t *testing.T) {
	const kubeletHead = minimal + "---\nkind: KubeletConfiguration\n"
	const configHead = minimal + "---\nkind: Config\nspec:\n  data: x\n"
	for _, test := range []struct{ text, where, want string }{
		{"", "", "no document has kind: Cluster"},
		{"FROM scratch\n", ":1", "not a Clusterfile document"},
		{"kind: Cluster\n", ":1", "add apiVersion"},
		{"apiVersion: yurtadm.io/v9\nkind: Cluster\n", ":1", "newer yurtadm"},
		{minimal + "---\nkind: Kubeletconfig uration\n", ":8", `did you mean "KubeletConfiguration"?`},
		{minimal + "---\n" + minimal, ":9", "duplicate Cluster document, the first is on line 2"},
		{minimal + "kind: Config\n", ":7", "missing ---"},
		{minimal + "    ips: [10.0.0.2]\n", ":7", `"ips" is set twice, first on line 5`},
		{minimal + "\tpools: []\n", ":7", "indented with a tab"},
		{minimal + "   pool: a\n", ":7", "check the indentation"},
		{minimal + "  env: [A=b\n  image: c\n", ":7", "not closed"},
		{minimal + "  image: caf\xe9\n", ":7", "save the file as UTF-8"},
		{asUTF16(minimal, binary.LittleEndian), ":1", "save the file as UTF-8"},
		{minimal + "  ssh: {{ .SSH }}\n", ":7", "template"},
		{minimal + "    lables: {a: b}\n", ":7", `spec.hosts[0] has no field "lables": did you mean "labels"?`},
		{minimal + "  Image: a\n", ":7", `did you mean "image"?`},
		{minimal + "  ssh: {password: a}\n", ":7", `did you mean "passwd"?`},
		{minimal + "  knownHosts: a\n", ":7", `indent it under "ssh"`},
		{minimal + "  ssh: {port: 70000}\n", ":7", "between 1 and 65535"},
		{minimal + "  env: [NAME]\n", ":7", "NAME=value"},
		{minimal + "  hostAliases: [{ip: 10.0.0.2, hostnames: [\"a\\nb\"]}]\n", ":7", "host names"},
		{minimal + "  - roles: [node]\n", ":7", "no addresses"},
		{minimal + "  - ips: [10.0.0.2]\n", ":7", "no role"},
		{minimal + "  - {ips: [10.0.0.2], roles: [mastre]}\n", ":7", `did you mean "master"?`},
		{minimal + "  - {ips: [10.0.0.2], roles: [mastre, node]}\n", ":7", `did you mean "master"?`},
		{minimal + "  - roles: [node]\n    ips:\n    - 10.0.0.2\n    -\n", ":10", "is empty"},
		{minimal + "  - roles: [node]\n    ips:\n    - 10.0.0.2\n    - 10.0.0.1\n", ":10", "listed twice, first at Clusterfile:5"},
		{minimal + "  - {ips: [10.0.0.2-10.0.0.9], pool: a, labels: {a b: c}}\n", ":7", "not a valid label key"},
		{minimal + "  - {ips: [10.0.0.2], pool: default}\n", ":7", "not a valid pool name"},
		{minimal + "    pool: a\n", ":5", "runs no workloads, so it cannot be in pool"},
		{head + "  hosts: [{ips: [10.0.0.1], roles: [master, node], pool: a}]\n  pools: [{name: a, site: east}]\n", ":4", "must stay in the control planes' site"},
		{head + "  hosts: [{ips: [10.0.0.1], roles: [master, node], pool: a}]\n  pools: [{name: a, mtu: 1300}]\n", ":4", "control planes get only spec.mtu"},
		{head + "  hosts: [{ips: [10.0.0.1], roles: [master, node], taints: ['node-role.kubernetes.io/control-plane:NoSchedule']}]\n", ":4", "both the role node and the taint"},
		{minimal + "    taints: [a=b]\n", ":7", "is missing an effect"},
		{minimal + "    taints: ['a:Never']\n", ":7", "use NoSchedule"},
		{minimal + "  pools: [{name: a}, {name: a}]\n", ":7", "listed twice"},
		{minimal + "  networking: {podSubnet: 10.0.0.0}\n", ":7", "not a valid CIDR"},
		{minimal + "  networking: {podSubnet: 10.0.0.0/8}\n", ":1", "overlaps the service subnet"},
		{minimal + "  networking: {podSubnet: 10.1.2.3/16}\n", ":7", "write 10.1.0.0/16"},
		{minimal + "metadata:\n  name:\n", ":8", "name is empty"},
		{minimal + "metadata:\n  name: ../x\n", ":8", "not a valid cluster name"},
		{"```yaml\n" + minimal + "```\n", ":1", "code fence"},
		{strings.Replace(minimal, ": ", ":\u00a0", 1), ":2", "non-ASCII space"},
		{minimal + "  networking: {dnsDomain: a}\n---\nkind: ClusterConfiguration\nnetworking: {dnsDomain: b}\n", ":10", `but "a" on line 7`},
		{minimal + "---\nkind: ClusterConfiguration\netcd: {external: {}}\n", ":9", "not supported"},
		{minimal + "---\nkind: JoinConfiguration\ndiscovry: {}\n", ":9", `did you mean "discovery"?`},
		{minimal + "---\nkind: KubeProxyConfiguration\nclusterCIDR: 10.1.0.0/16\n", ":1", "is not the pod subnet"},
		{kubeletHead + "logging: {options: {json: {infoBufferSize: 1e-999999999}}}\n", ":9", "such as 100Mi"},
		{kubeletHead + "maxpods: 5\n", ":9", `did you mean "maxPods"?`},
		{kubeletHead + "maxPods: many\n", ":9", "an integer"},
		{kubeletHead + "syncFrequency: 30\n", ":9", "such as 30s"},
		{configHead + "  path: ../x\n", ":11", "not a file path inside the image"},
		{configHead + "  path: x\n  strategy: merg\n", ":12", `did you mean "merge"?`},
		{configHead + "  path: x\n  strategy: merge\n", ":10", "one YAML mapping"},
	} {
		err := check(test.text)
		require.ErrorContains(t, err, test.want, test.text)
		require.Regexp(t, `^Clusterfile`+test.where+`: [^\n]*$`, err.Error(), "one mistake must produce one error")
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	c := &Cluster{Name: "A", Hosts: []Host{{Address: "Edge", DefinedAt: "--hosts"}, {Address: "edge.", DefinedAt: "--hosts"}}}
	c.Default()
	err := c.Validate()
	for _, problem := range []string{"not a valid cluster name", "no control plane", "--hosts: host edge. is listed twice"} {
		require.ErrorContains(t, err, problem)
	}
}

func TestFilesOverALimitAreRejected(t *testing.T) {
	aliasBomb := []string{"x-0: &0 [a, a, a, a, a, a, a, a, a, a]\n"}
	for i := 1; i < 12; i++ {
		aliasBomb = append(aliasBomb, fmt.Sprintf("x-%d: &%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*%d,", i-1), 10)))
	}
	for text, want := range map[string]string{
		strings.Repeat("#", maxFileSize+1):                        "limit of 4 MiB",
		"a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40): "nested more than 32",
		"a: " + strings.Repeat("[", 20000):                        "nested more than 32",
		minimal + "---\nkind: Config\nspec: {path: a, strategy: merge, data: " + strconv.Quote(strings.Join(aliasBomb, "")) + "}": "Clusterfile:9: with its aliases",
		minimal + strings.Repeat("  - x\n", 100): "stopped after 50 problems",
		"a: &a [*a]":                             "inside its own anchor",
		strings.Join(aliasBomb, "") + minimal:    "more than 1000000 values",
		"a: &a " + strings.Repeat("x", 1<<17) + "\nb: [" + strings.Repeat("*a,", 200) + "]": "16 MiB of text",
		head + "  hosts: [{ips: [0.0.0.0-255.255.255.255], pool: a}]":                       "more than 10000 hosts",
		head + "  hosts: [{ips: [10.0.0.0-10.0.30.0, 10.1.0.0-10.1.30.0], pool: a}]":        "more than 10000 hosts",
	} {
		require.ErrorContains(t, check(text), want)
	}
}

func largestFile() string {
	var text strings.Builder
	text.WriteString(minimal)
	for i := range maxHosts - 1 {
		fmt.Fprintf(&text, "  - {ips: [edge-%d], pool: site-%d, labels: {rack: r%[1]d}, ssh: {user: ops}}\n", i, i%100)
	}
	return text.String()
}

func TestLargestClusterCanBeStored(t *testing.T) {
	c := parse(t, largestFile())
	c.SSH = SSH{Key: "/home/operator/.ssh/id_ed25519", KnownHosts: "/home/operator/.ssh/known_hosts"}
	c.Default()
	require.NoError(t, c.Validate())
	stored, err := Marshal(c)
	require.NoError(t, err)
	require.Len(t, parse(t, string(stored)).Hosts, maxHosts)
}

func BenchmarkLargestFile(b *testing.B) {
	text := largestFile()
	for b.Loop() {
		require.NoError(b, check(text))
	}
}

func TestOtherToolOrVersionGetsSpecificHint(t *testing.T) {
	for document, want := range map[string]string{
		"apps.sealos.io/v1beta1 Cluster":              "this document is for sealos",
		"apps.sealos.io/v1beta1 Config":               "this document is for sealos",
		"k0sctl.k0sproject.io/v1beta1 Cluster":        "this document is for k0sctl",
		"eksctl.io/v1alpha5 ClusterConfig":            "this document is for eksctl",
		"v1 Config":                                   "pass the file to --kubeconfig",
		"apps/v1 Deployment":                          "a Deployment is a Kubernetes object",
		"v1 Clustr":                                   `did you mean "Cluster"?`,
		"example.com/v2 Cluster":                      "write yurtadm.io/v1alpha1, or if the file is for another tool",
		"yurtadm.io/v1alpha Cluster":                  "write yurtadm.io/v1alpha1",
		"kubeadm.k8s.io/v1beta1 ClusterConfiguration": "write kubeadm.k8s.io/v1beta4",
	} {
		version, kind, _ := strings.Cut(document, " ")
		err := check("apiVersion: " + version + "\nkind: " + kind + "\n")
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "newer", document)
	}
}

func TestCompressedArchivePathIsRelativeToClusterfile(t *testing.T) {
	for _, name := range []string{"site.tar.gz", "site.tgz", "site.tar.zst"} {
		require.Equal(t, filepath.Join("/site", name), parse(t, minimal+"  image: "+name+"\n").Image)
	}
}
