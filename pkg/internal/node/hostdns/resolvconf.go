package hostdns

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"
)

// maxResolvers is the limit of the kubelet and of the C library.
const maxResolvers = 3

// ReadResolvers returns the name servers in a resolv.conf.
func ReadResolvers(path string) ([]netip.Addr, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var resolvers []netip.Addr
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == "nameserver" {
			if addr, err := netip.ParseAddr(fields[1]); err == nil && len(resolvers) < maxResolvers {
				resolvers = append(resolvers, addr)
			}
		}
	}
	return resolvers, nil
}

// KubeletConfigPaths has the paths of the kubelet's configuration, which selects the resolv.conf for pods.
type KubeletConfigPaths struct {
	ConfigFile, DropInDir string
	// DefaultResolvConf is /etc/resolv.conf.
	DefaultResolvConf string
}

// resolvers returns the name servers that the kubelet would give to a new CoreDNS pod.
func (k KubeletConfigPaths) resolvers() ([]netip.Addr, error) {
	dropIns, err := filepath.Glob(filepath.Join(k.DropInDir, "*.conf"))
	if err != nil {
		return nil, err
	}
	path := k.DefaultResolvConf
	for _, file := range append([]string{k.ConfigFile}, dropIns...) {
		var config struct {
			ResolvConf *string `json:"resolvConf"`
		}
		data, err := os.ReadFile(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		switch err := yaml.Unmarshal(data, &config); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", file, err)
		case config.ResolvConf == nil:
		case file == k.ConfigFile:
			path = *config.ResolvConf
		default:
			// yurtadm's drop-in has an empty value if the host had no resolv.conf when it joined.
			path = cmp.Or(*config.ResolvConf, k.DefaultResolvConf)
		}
	}
	if path == "" {
		return nil, fmt.Errorf("resolvConf is empty in %s, so pods may not use the host's resolvers", k.ConfigFile)
	}
	resolvers, err := ReadResolvers(path)
	if err == nil && len(resolvers) == 0 {
		err = fmt.Errorf("the host's %s has no nameserver: add one", path)
	}
	return resolvers, err
}
