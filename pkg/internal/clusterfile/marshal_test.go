package clusterfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

var samples = []string{"shops.yaml", "sealer-v1.yaml", "sealer-v2.yaml"}

func requireRoundTrip(t *testing.T, c *Cluster) {
	t.Helper()
	stored, err := Marshal(c)
	require.NoError(t, err)
	again, warnings, err := Parse("stored", stored, "/elsewhere")
	require.NoError(t, err, "%s", stored)
	require.Empty(t, warnings)
	require.Empty(t, again.SSH.Password)
	requireSame(t, c, again, cmpopts.IgnoreTypes(Secret("")))
}

func TestAnyStringRoundTrips(t *testing.T) {
	pieces := []string{"a", " ", "\n", "\t", "\r", "#", ": ", "- ", "'", `"`, `\`, "---", "~", "null", "no", "010", "1e3", "<<", "$(x)", "é", "\u2028", "\u0085", "\uFEFF", "\x1b", "😀", "*", "!", "{", "|"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var text strings.Builder
		for range 1 + random.IntN(5) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		s := text.String()
		requireRoundTrip(t, &Cluster{
			SSH: SSH{User: s, Key: "/" + s, KnownHosts: `C:\` + s}, Env: map[string]string{"A": s},
			Hosts:   []Host{{Address: "a", Labels: map[string]string{s: s}}},
			Configs: []FileEdit{{Path: "a", Data: s}}, Application: Application{Commands: []string{s}},
		})
	}
}

func TestEmptyStaysDistinctFromUnset(t *testing.T) {
	c := parse(t, minimal+"  appNames: ['']\n---\nkind: KubeletConfiguration\nevictionHard: {}\nenforceNodeAllocatable: []\n")
	require.Equal(t, []string{}, c.Application.Launch)
	require.Equal(t, map[string]string{}, c.Kubelet.EvictionHard)
	requireRoundTrip(t, c)
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	// The secrets in this sample are "planted-N". Numbers 2 and 3 are an SSH password and an SSH passphrase.
	c := parse(t, sample(t, "sealer-v2.yaml"))
	c.Default()
	for _, write := range []func(*Cluster) ([]byte, error){RedactedYAML, RedactedJSON} {
		text, err := write(c)
		require.NoError(t, err)
		require.NotContains(t, string(text), "planted")
		require.Contains(t, string(text), "replicas: 2")
		require.Contains(t, string(text), "$(here)") // Part of an env value that is no secret.
	}
	stored, err := Marshal(c)
	require.NoError(t, err)
	require.NotRegexp(t, "planted-[23]|hidden", string(stored)) // "hidden" is the text of secretPlaceholder.

	ssh := c.Hosts[1].SSH
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%10.3s"} {
		require.Equal(t, secretPlaceholder, fmt.Sprintf(verb, ssh.Password))
		require.NotContains(t, fmt.Sprintf(verb, ssh), "planted")
	}
	text, err := json.Marshal(ssh)
	require.NoError(t, err)
	require.NotContains(t, string(text), "planted")
}

func TestSchemaAcceptsValidFilesAndRejectsTypos(t *testing.T) {
	text, err := Schema()
	require.NoError(t, err)
	source, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("schema.json", source))
	compiled, err := compiler.Compile("schema.json")
	require.NoError(t, err)
	validate := func(document string) error {
		var value any
		require.NoError(t, yaml.Unmarshal([]byte(document), &value))
		return compiled.Validate(value)
	}
	for _, name := range samples {
		// One sample spells the key ips in capitals, which Parse accepts and the schema does not.
		for document := range strings.SplitSeq(strings.ReplaceAll(sample(t, name), "IPS", "ips"), "---\n") {
			require.NoError(t, validate(document), name)
		}
	}
	require.ErrorContains(t, validate(minimal+"    lables: {}\n"), "lables")
}

// FuzzParse checks that any file is either rejected with its name in the error, or can be printed, stored and
// parsed again.
func FuzzParse(f *testing.F) {
	for _, name := range samples {
		f.Add(sample(f, name))
	}
	f.Add("x-a: &a {user: b}\n" + minimal + "  ssh: {<<: [*a]}\n---\nkind: KubeletConfiguration\nmemoryThrottlingFactor: 0.9\n" +
		"logging: {flushFrequency: 5, verbosity: 2, options: {json: {infoBufferSize: 1Mi}}}\nregisterWithTaints: [{timeAdded: 2026-01-01T00:00:00Z}]\n")
	f.Fuzz(func(t *testing.T, text string) {
		c, _, err := Parse("Clusterfile", []byte(text), "/site")
		if err != nil {
			require.Regexp(t, `^Clusterfile(:[1-9]\d*)?: `, err.Error())
			return
		}
		requireRoundTrip(t, c)
		c.Default()
		_ = c.Validate()
		requireRoundTrip(t, c)
		_, err = RedactedJSON(c)
		require.NoError(t, err)
	})
}
