package yurtadm

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func runConfig(args ...string) (stdout, stderr string, err error) {
	var out, errOut bytes.Buffer
	cmd := newConfigCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(&errOut)
	err = cmd.Execute()
	return out.String(), errOut.String(), err
}

func TestConfigViewPrintsWarningsToStderr(t *testing.T) {
	file := filepath.Join(t.TempDir(), "Clusterfile")
	require.NoError(t, os.WriteFile(file, []byte(`apiVersion: sealer.io/v2
kind: Cluster
spec:
  dataRoot: /data
  ssh: {passwd: hunter2}
  hosts: [{ips: [10.0.0.1], roles: [master]}]
`), 0o600))
	stdout, stderr, err := runConfig("view", "-f", file, "-o", "json")
	require.NoError(t, err)
	require.Contains(t, stderr, "Warning: "+file+":4: spec.dataRoot has no effect")
	require.JSONEq(t, `{"apiVersion": "yurtadm.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "default"}, "documents": [], "spec": {
		"ssh": {"user": "root", "passwd": "(hidden)"},
		"networking": {"podSubnet": "10.208.0.0/12", "serviceSubnet": "10.96.0.0/16", "dnsDomain": "cluster.local"},
		"hosts": [{"ips": ["10.0.0.1"], "roles": ["master"], "ssh": {"user": "root", "passwd": "(hidden)"}}]}}`, stdout)

	_, _, err = runConfig("view", "-f", file, "-o", "xml")
	require.ErrorContains(t, err, "use yaml or json")
	_, _, err = runConfig("veiw")
	require.ErrorContains(t, err, "unknown command")
}

func TestThePublishedSchemaIsCurrent(t *testing.T) {
	published, err := os.ReadFile("../../../docs/clusterfile.schema.json")
	require.NoError(t, err)
	stdout, _, err := runConfig("schema")
	require.NoError(t, err)
	require.JSONEq(t, string(published), stdout, "run: yurtadm config schema >docs/clusterfile.schema.json")
}

func TestAStarterFileIsValidWithAndWithoutItsComments(t *testing.T) {
	file, image := filepath.Join(t.TempDir(), "Clusterfile"), "it's \"$(x)\": #ü\n.tar"
	_, _, err := runConfig("init", "-f", file, "--name", "123", "--image", image, "--control-plane", "10.0.0.1, 10.0.0.2")
	require.NoError(t, err)
	plain, _, err := clusterfile.Load(file)
	require.NoError(t, err)
	require.Equal(t, "123", plain.Name)
	require.Equal(t, image, filepath.Base(plain.Image))
	require.Len(t, plain.Hosts, 2)

	_, _, err = runConfig("init", "-f", file)
	require.ErrorContains(t, err, "already exists")

	text, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, regexp.MustCompile(`(?m)^( *)#(\S|  )`).ReplaceAll(text, []byte("$1$2")), 0o600))
	stdout, stderr, err := runConfig("view", "-f", file)
	require.NoError(t, err)
	require.Empty(t, stderr)
	// These values are from the starter file's examples, which are now uncommented.
	require.Regexp(t, `(?s)198.51.100.19.*maxPods: 60`, stdout)
}
