package clusterfile

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const registriesHeader = "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec:\n"

func newCertificate(t *testing.T) (text string, der []byte) {
	public, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	require.NoError(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), der
}

func parseWithCAFile(t *testing.T, spec, ca string) (*Cluster, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ca.crt"), []byte(ca), 0o600))
	c, _, err := Parse("Clusterfile", []byte(registriesHeader+spec), dir)
	return c, err
}

func TestRegistriesAndMTUsSurviveAnExport(t *testing.T) {
	ca, _ := newCertificate(t)
	c, err := parseWithCAFile(t, `  mtu: 1400
  pools: [{name: shop, mtu: "1200"}]
  registries:
  - {name: docker.io, mirrors: [cache.example/hub/, "http://10.0.0.9:5000"]}
  - {name: "corp.example:5000", ca: ca.crt}
  - {name: "[fd00::1]:5000", plainHTTP: true}
`, ca)
	require.NoError(t, err)
	text, err := Marshal(c)
	require.NoError(t, err)
	exported, _, err := Parse("Exported", text, "/nowhere")
	require.NoError(t, err)
	for _, c := range []*Cluster{c, exported} {
		require.Equal(t, []release.Registry{
			{Name: "[fd00::1]:5000", PlainHTTP: true},
			{Name: "corp.example:5000", CA: ca},
			{Name: "docker.io", Mirrors: []string{"https://cache.example/hub", "http://10.0.0.9:5000"}},
		}, c.Registries)
		require.Equal(t, []int{1400, 1200}, []int{c.MTU, c.Pools[0].MTU})
	}
}

func TestCAFileIsReadAsPeopleSaveIt(t *testing.T) {
	first, der := newCertificate(t)
	second, _ := newCertificate(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first)
	require.NoError(t, err)
	for name, test := range map[string]struct{ file, want string }{
		"BOM and CRLF":     {"\ufeff" + strings.ReplaceAll(first, "\n", "\r\n"), first},
		"UTF-16":           {utf16, first},
		"DER":              {string(der), first},
		"indented":         {"  " + strings.ReplaceAll(first, "\n", " \n  "), first},
		"comments":         {"subject=Corp\n" + first + "\n# Second\n" + strings.TrimSpace(second), first + second},
		"concatenated":     {"\ufeff" + first + "\ufeff" + second, first + second},
		"no final newline": {strings.TrimSpace(first) + second, first + second},
	} {
		c, err := parseWithCAFile(t, "  registries: [{name: corp.example, ca: ca.crt}]", test.file)
		require.NoError(t, err, name)
		require.Equal(t, test.want, c.Registries[0].CA, name)
	}
}

func TestInvalidRegistriesAndMTUsNameTheLine(t *testing.T) {
	ca, _ := newCertificate(t)
	key := string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: []byte("hunter2")}))
	const list, withCA = "  registries:\n  - ", "  registries:\n  - name: a.example\n    ca: "
	for _, test := range []struct{ spec, file, line, want string }{
		{"  mtu: 100", "", "4", "from 576 to 65485"},
		{"  pools:\n  - {name: a, mtu: -1}", "", "5", "out of range"},
		{list + "plainHTTP: true", "", "5", "has no name"},
		{list + "name: https://a.example", "", "5", "without a scheme"},
		{list + "name: a.example/team", "", "5", "not a valid registry name"},
		{list + "name: ..", "", "5", "not a valid registry name"},
		{list + "name: a.example:99999", "", "5", "not a valid registry name"},
		{list + "name: index.docker.io", "", "5", "write docker.io"},
		{list + "name: a.example\n  - name: a.example", "", "6", "first on line 5"},
		{list + "name: a.example\n    mirrors:\n    - ftp://b.example", "", "7", "not a valid mirror"},
		{list + "name: a.example\n    mirrors: https://me:hunter2@b.example", "", "6", "imagePullSecrets"},
		{withCA + "missing.crt", "", "6", "missing.crt"},
		{withCA + "ca.crt", "", "6", "no PEM certificate"},
		{withCA + "ca.crt", ca + key, "6", "private key"},
		{withCA + "|\n      " + strings.ReplaceAll(key, "\n", "\n      "), "", "6", "private key"},
		{withCA + "ca.crt", ca[:100] + "\n" + ca, "6", "incomplete or corrupt"},
		{withCA + "ca.crt\n    plainHTTP: true", ca, "7", "remove one"},
		{withCA + "ca.crt", strings.Repeat(ca, 200), "5", "the limit is 32 KiB"},
	} {
		_, err := parseWithCAFile(t, test.spec, test.file)
		require.ErrorContains(t, err, "Clusterfile:"+test.line+": ", test.spec)
		require.ErrorContains(t, err, test.want)
		require.NotRegexp(t, "hunter2|aHVudGVyMg", err.Error(), "the secret, plain or in base64")
	}
}
