// Package certsd generates containerd's registry configuration, a certs.d directory, from the cluster's settings and
// the host's own certs.d, which it never changes. In the result, containerd tries the image mirror first for every
// registry. The type host is an entry of containerd's hosts.toml: a registry or a mirror, and not a machine.
package certsd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// defaultDir applies to the registries without a directory.
const defaultDir = "_default"

// Generator generates one host's configuration.
type Generator struct {
	// HostDir is the host's own certs.d, and Dir the generated one.
	HostDir, Dir string
	// MirrorAddress is the image mirror's HOST:PORT, and MirrorCert the file with its TLS certificate.
	MirrorAddress, MirrorCert string
}

// Config is the content of the generated directory.
type Config struct {
	dir string
	// files holds the content by relative path.
	files map[string][]byte
	// IgnoredFilesErr has an error for each of the host's own files that cannot be used.
	IgnoredFilesErr error
}

// dirName returns the directory that containerd looks for first: "host_5000_" for "host:5000".
func dirName(registry string) string {
	if i := strings.LastIndex(registry, ":"); i > 0 && !strings.HasSuffix(registry, "_") {
		return registry[:i] + "_" + registry[i+1:] + "_"
	}
	return registry
}

// Generate returns the configuration for the cluster's registries. It changes nothing.
func (g Generator) Generate(registries []release.Registry) (Config, error) {
	config := Config{dir: g.Dir, files: map[string][]byte{}}
	entries, err := os.ReadDir(g.HostDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return config, err
	}
	byDir := map[string]hostsFile{defaultDir: {}}
	// In sorted order "host_5000_" follows "host:5000", and so it wins, as in containerd.
	for _, entry := range entries {
		dir := filepath.Join(g.HostDir, entry.Name())
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			byDir[dirName(entry.Name())], err = readHostsDir(dir)
			config.IgnoredFilesErr = errors.Join(config.IgnoredFilesErr, err)
		}
	}
	caFiles := map[string]string{}
	for _, r := range registries {
		if name := path.Join(dirName(r.Name), "ca.crt"); r.CA != "" {
			config.files[name], caFiles[r.Name] = []byte(r.CA), filepath.Join(g.Dir, name)
		}
	}
	for _, r := range registries {
		byDir[dirName(r.Name)] = withSettings(byDir[dirName(r.Name)], r, caFiles)
	}
	for dir, file := range byDir {
		file.mirrors = slices.DeleteFunc(file.mirrors, func(h host) bool { return parseURL(h.url).Host == g.MirrorAddress })
		file.mirrors = slices.Insert(file.mirrors, 0, g.imageMirror(append(slices.Clone(file.mirrors), file.server)[0]))
		if config.files[path.Join(dir, hostsFileName)], err = file.encode(); err != nil {
			return config, fmt.Errorf("generate %s: %w", filepath.Join(g.Dir, dir, hostsFileName), err)
		}
	}
	return config, nil
}

// withSettings adds the cluster's settings for a registry to the host's. caFiles holds the CA files by registry name.
func withSettings(file hostsFile, r release.Registry, caFiles map[string]string) hostsFile {
	var mirrors []host
	for _, address := range r.Mirrors {
		mirror := host{address, hostConfig{Capabilities: []string{"pull", "resolve"}}}
		if i := slices.IndexFunc(file.mirrors, func(h host) bool { return h.url == address }); i >= 0 {
			mirror = file.mirrors[i]
		}
		if parsed := parseURL(address); parsed.Scheme == "https" {
			for _, ca := range slices.Compact([]string{caFiles[r.Name], caFiles[parsed.Host]}) {
				if ca != "" {
					mirror.addCA(ca)
				}
			}
		}
		mirrors = append(mirrors, mirror)
	}
	file.mirrors = append(mirrors, file.mirrors...)
	if r.PlainHTTP {
		file.server.url = "http://" + r.Name
	} else if r.CA != "" {
		file.server.addCA(caFiles[r.Name])
	}
	return file
}

// parseURL reads a host's URL as containerd does. An invalid one gives an empty URL.
func parseURL(text string) *url.URL {
	if !strings.HasPrefix(text, "http") {
		text = "https://" + text
	}
	parsed, _ := url.Parse(text)
	return cmp.Or(parsed, &url.URL{})
}

// imageMirror returns the hosts.toml entry for the image mirror. next is the entry that containerd tries after it. A
// 404 from the mirror would hide next's error, so a header asks the mirror to redirect to next instead. The header is
// omitted if the redirected request would differ from containerd's direct request to next.
func (g Generator) imageMirror(next host) host {
	mirror := host{"http://" + g.MirrorAddress, hostConfig{Capabilities: []string{"pull", "resolve"}}}
	target, endpoint := registry.UpstreamRegistry, parseURL(next.url)
	if next.url != "" {
		if endpoint.Path = path.Clean("/" + endpoint.Path); !next.OverridePath && !strings.HasSuffix(endpoint.Path, "/v2") {
			endpoint.Path = path.Join(endpoint.Path, "v2")
		}
		target = endpoint.String()
	}
	canResolve := len(next.Capabilities) == 0 || slices.Contains(next.Capabilities, "pull") && slices.Contains(next.Capabilities, "resolve")
	if !canResolve || len(next.Header) > 0 || next.DialTimeout != "" || next.hasTLSOptions() && endpoint.Scheme != "https" {
		return mirror
	}
	mirror.Header = map[string]any{registry.NextHostHeader: target}
	if next.hasTLSOptions() {
		// With TLS options on an http:// host, containerd would fall back to plain HTTP, also after the redirect.
		mirror.url, mirror.CA, mirror.Client, mirror.SkipVerify = "https://"+g.MirrorAddress, next.CA, next.Client, next.SkipVerify
		mirror.addCA(g.MirrorCert)
	}
	return mirror
}

// Check changes nothing, and returns an error for the first thing that Write would change.
func (c Config) Check() error {
	for name, content := range c.files {
		if file := durable.NewFile(filepath.Join(c.dir, name), 0o600, content); !file.Matches() {
			return fmt.Errorf("%s is missing or differs", file.Path)
		}
	}
	if unused := c.unusedPaths(); len(unused) > 0 {
		return fmt.Errorf("%s is left over from other settings", unused[0])
	}
	return nil
}

// Write updates the directory, and writes only the files that differ. containerd reads it again for each pull.
func (c Config) Write() error {
	if err := atomicfile.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	// In sorted order, a CA is written before the hosts.toml that refers to it. A header may hold a password.
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		if _, err := durable.Write(filepath.Join(c.dir, name), 0o600, c.files[name]); err != nil {
			return err
		}
	}
	for _, unused := range c.unusedPaths() {
		if err := os.RemoveAll(unused); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) unusedPaths() (unused []string) {
	dirs, _ := os.ReadDir(c.dir)
	for _, dir := range dirs {
		if c.files[path.Join(dir.Name(), hostsFileName)] == nil {
			unused = append(unused, filepath.Join(c.dir, dir.Name()))
			continue
		}
		files, _ := os.ReadDir(filepath.Join(c.dir, dir.Name()))
		for _, file := range files {
			if name := path.Join(dir.Name(), file.Name()); c.files[name] == nil {
				unused = append(unused, filepath.Join(c.dir, name))
			}
		}
	}
	return unused
}
