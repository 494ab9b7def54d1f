package clusterfile

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// maxRegistriesSize limits spec.registries as JSON. Nodes receive it, with their other settings, in one environment
// variable of a pod, and Linux limits that to 128 KiB.
const maxRegistriesSize = 32 << 10

func (r *reader) readMTU(mtu *int) int {
	if *mtu != 0 && (*mtu < nodeconfig.MinMTU || *mtu > nodeconfig.MaxMTU) {
		r.failf(r.valueLines[mtu], "the mtu %d is out of range: use a number from %d to %d, or remove it to detect the MTU", *mtu, nodeconfig.MinMTU, nodeconfig.MaxMTU)
	}
	return *mtu
}

// readRegistries sorts the registries by name, so that another order in the file causes no rollout to the nodes.
func (r *reader) readRegistries(spec *clusterSpec) (all []release.Registry) {
	lines := map[string]int{}
	for i := range spec.Registries {
		entry := &spec.Registries[i]
		line := max(r.valueLines[entry], r.valueLines[&entry.Name])
		name, err := parseRegistryName(entry.Name)
		r.problems.add(r.location(line), err)
		if first, duplicate := lines[name]; duplicate && err == nil {
			r.failf(line, "registry %s is listed twice, first on line %d: merge the two entries", name, first)
		}
		lines[name] = line
		registry := release.Registry{Name: name, PlainHTTP: entry.PlainHTTP}
		for j, text := range entry.Mirrors {
			mirror, err := parseMirror(text)
			r.problems.add(r.location(max(line, r.valueLines[&entry.Mirrors[j]])), err)
			registry.Mirrors = append(registry.Mirrors, mirror)
		}
		if registry.CA, err = r.readCA(entry.CA); err != nil {
			r.failf(r.valueLines[&entry.CA], "the ca of registry %s: %v", name, err)
		}
		if entry.PlainHTTP && entry.CA != "" && len(entry.Mirrors) == 0 {
			r.failf(r.valueLines[&entry.PlainHTTP], "registry %s has both a ca and plainHTTP, which turns TLS off: remove one", name)
		}
		all = append(all, registry)
	}
	if text, _ := json.Marshal(all); len(text) > maxRegistriesSize {
		r.failf(r.valueLines[&spec.Registries], "spec.registries has %d KiB with its certificates, and the limit is %d KiB: list only each registry's own CA, because hosts already trust the public ones",
			len(text)>>10, maxRegistriesSize>>10)
	}
	slices.SortFunc(all, func(a, b release.Registry) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func parseRegistryName(text string) (string, error) {
	name := strings.TrimSpace(text)
	parsed, err := url.Parse("//" + name)
	switch {
	case name == "":
		return "", errors.New("this registry has no name: add one, such as name: registry.example.com:5000")
	case strings.Contains(name, "@"):
		return "", errors.New("a registry's name must not have a user or a password: use imagePullSecrets")
	case err != nil || parsed.Host != name || !isValidHost(parsed):
		return "", fmt.Errorf("%q is not a valid registry name: write HOST or HOST:PORT as in an image's name, without a scheme, a path or a wildcard", name)
	case name == "index.docker.io" || name == "registry-1.docker.io":
		return "", fmt.Errorf("the images of Docker Hub do not use the name %s: write docker.io", name)
	}
	return name, nil
}

func isValidHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); strings.HasSuffix(u.Host, ":") || u.Port() != "" && (err != nil || port == 0) {
		return false
	}
	_, err := netip.ParseAddr(u.Hostname())
	return err == nil || hostNamePattern.MatchString(u.Hostname())
}

// parseMirror returns a URL. The default scheme is https.
func parseMirror(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.Contains(text, "@") {
		return "", errors.New("a mirror's URL must not have a user or a password: use imagePullSecrets")
	}
	address := text
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Scheme != "https" && parsed.Scheme != "http" || !isValidHost(parsed) || strings.ContainsAny(address, "?#") {
		return "", fmt.Errorf("%q is not a valid mirror: write a URL such as https://mirror.example.com:5000", text)
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}

// readCA returns the certificates in PEM text, or in the file at a path.
func (r *reader) readCA(value string) (string, error) {
	// Text of several lines is never a path, and must not appear in an error: it may be a key.
	if value = strings.TrimSpace(value); value == "" {
		return "", nil
	} else if strings.Contains(value, "-----") || strings.Contains(value, "\n") {
		return normalizeCertificates([]byte(value))
	}
	path, err := resolvePath(value, r.dir)
	if err != nil {
		return "", err
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize))
	if err != nil {
		return "", err
	}
	if cert, err := x509.ParseCertificate(data); err == nil { // Windows exports DER by default.
		return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})), nil
	}
	if data, err = textfile.Decode(path, data); err != nil {
		return "", err
	}
	certificates, err := normalizeCertificates(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return certificates, nil
}

// normalizeCertificates returns only the PEM blocks, so that comments, indentation and line endings cause no rollout.
func normalizeCertificates(data []byte) (string, error) {
	var rest, certificates []byte
	// Files that were concatenated keep their byte order marks, and may have had no final line break.
	text := strings.NewReplacer("\ufeff", "", "-----BEGIN", "\n-----BEGIN").Replace(textfile.UnixLines(data))
	for line := range strings.Lines(text) {
		rest = append(rest, strings.TrimSpace(line)+"\n"...)
	}
	if bytes.Contains(rest, []byte("PRIVATE KEY-----")) {
		return "", errors.New("it contains a private key, which every node would get: keep only the certificates")
	}
	count := max(bytes.Count(rest, []byte("-----BEGIN")), bytes.Count(rest, []byte("-----END")))
	if count == 0 {
		return "", errors.New("it has no PEM certificate: give the CA's certificate, which starts with -----BEGIN CERTIFICATE-----")
	}
	for i := range count {
		var block *pem.Block
		if block, rest = pem.Decode(rest); block == nil {
			return "", errors.New("a PEM block is incomplete or corrupt: copy the certificate again with its line breaks, and in YAML start it with ca: |")
		}
		if block.Type != "CERTIFICATE" {
			return "", fmt.Errorf("it contains a %s: keep only the certificates", block.Type)
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", fmt.Errorf("certificate %d is invalid: %w", i+1, err)
		}
		certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
	}
	return string(certificates), nil
}
