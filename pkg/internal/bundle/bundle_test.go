package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestOnlySecretsAreRedacted(t *testing.T) {
	for text, want := range map[string]string{
		"login with 0123 $(it's) failed":                                       "login with (hidden) failed",
		"--token abcdef.0123456789abcdef --pool one":                           "--token abcdef.(hidden) --pool one",
		"a\n-----BEGIN EC PRIVATE KEY-----\nMHc\n-----END EC PRIVATE KEY-----": "a\n(hidden)",
		"cut off -----BEGIN PRIVATE KEY-----\nMHc":                             "cut off (hidden)",
		"Bearer eyJhbGc.eyJzdWI.c2ln-_ sent":                                   "Bearer (hidden) sent",
		"proxy http://ops:hunter2@10.0.0.1:3128":                               "proxy http://ops:(hidden)10.0.0.1:3128",
		`--db-password=hunter2 {"clientSecret": "x1"} client-key-data: LS0t`:   `--db-password=(hidden) {"clientSecret": "(hidden)"} client-key-data: (hidden)`,
		"1 of 3 hosts, image sha256:0123456789abcdef":                          "1 of 3 hosts, image sha256:0123456789abcdef",
	} {
		var file bytes.Buffer
		knownSecrets := []string{"0123 $(it's)", "1", ""}
		w := NewWriter(&file, knownSecrets...)
		w.Add("log", []byte(text), nil)
		w.Add("other", nil, errors.New(text))
		require.NoError(t, w.Close())

		unzipped, err := gzip.NewReader(&file)
		require.NoError(t, err)
		archive := tar.NewReader(unzipped)
		for range 2 {
			_, err = archive.Next()
			require.NoError(t, err)
			got, err := io.ReadAll(archive)
			require.NoError(t, err)
			require.Contains(t, string(got), want)
		}
	}
}

func TestEscapedSecretIsRedacted(t *testing.T) {
	for _, secret := range []string{"planted \"$(id)\"\n`ü`", "it's planted\\", "planted\n  two\tlines", "<planted> & 🔑", "planted\xff", strings.Repeat("planted ", 300) + "end"} {
		asJSON, jsonErr := json.Marshal(secret)
		asYAML, yamlErr := yaml.Marshal(struct{ Env []string }{[]string{secret}})
		require.NoError(t, errors.Join(jsonErr, yamlErr))
		for _, text := range []string{
			secret, string(asJSON), string(asYAML), strconv.QuoteToASCII(secret), strconv.Quote(strconv.Quote(secret)),
			url.QueryEscape(secret), "'" + strings.ReplaceAll(secret, "'", `'\''`) + "'",
		} {
			got := string(newRedactor([]string{secret}).redact([]byte("before " + text + " after")))
			require.NotContains(t, got, "planted")
			require.Regexp(t, `(?s)^before .*\(hidden\).* after$`, got)
		}
	}
}
