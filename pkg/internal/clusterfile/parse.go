package clusterfile

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	"sigs.k8s.io/yaml"
)

// Load parses the Clusterfile at path.
func Load(path string) (*Cluster, []Warning, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, nil, err
	}
	return Parse(path, data, dir)
}

// Parse reads a Clusterfile that errors call name, and whose relative paths start at dir. It returns
// only what the file says: apply flags, then call Default and Validate.
func Parse(name string, data []byte, dir string) (*Cluster, []Warning, error) {
	c := &Cluster{Origin: name}
	var p problems
	var d clusterDocument
	for text := range bytes.SplitSeq(data, []byte("\n---\n")) {
		var h header
		p.add(name, yaml.Unmarshal(append(text[:len(text):len(text)], '\n'), &h))
		target, ok := map[string]any{"Cluster": &d, "ClusterConfiguration": &c.Kubeadm, "KubeletConfiguration": &c.Kubelet, "KubeProxyConfiguration": &c.KubeProxy}[h.Kind]
		if !ok {
			return nil, nil, fmt.Errorf("%s: unknown kind %q", name, h.Kind)
		}
		p.add(name, yaml.UnmarshalStrict(text, target))
	}
	must := func(s string, err error) string { p.add(name, err); return s }
	ssh := func(s sshSpec) SSH {
		s.Key, s.KnownHosts = must(resolvePath(s.Key, dir)), must(resolvePath(s.KnownHosts, dir))
		return SSH(s)
	}
	prefix := func(s string) (r netip.Prefix) { p.add(name, r.UnmarshalText([]byte(s))); return r }
	var n kubeadm.Networking
	if c.Kubeadm != nil {
		n, c.Kubeadm.Networking = c.Kubeadm.Networking, n
	}
	c.Name, c.SSH = d.Metadata.Name, ssh(d.Spec.SSH)
	c.Image, c.ImageKey = must(resolveImage(d.Spec.Image, dir)), must(resolvePath(d.Spec.ImageKey, dir))
	c.PodSubnet = prefix(cmp.Or(d.Spec.Networking.PodSubnet, n.PodSubnet))
	c.ServiceSubnet = prefix(cmp.Or(d.Spec.Networking.ServiceSubnet, n.ServiceSubnet))
	c.DNSDomain = cmp.Or(d.Spec.Networking.DNSDomain, n.DNSDomain)
	for _, h := range d.Spec.Hosts {
		addresses, err := ParseAddresses(h.IPs)
		p.add(name, err)
		for _, a := range addresses {
			host := Host{Address: a, Pool: h.Pool, Labels: maps.Clone(h.Labels), SSH: ssh(h.SSH), Origin: name}
			for _, role := range h.Roles {
				host.ControlPlane = host.ControlPlane || role == "master" || role == "control-plane"
			}
			for _, t := range h.Taints {
				pair, effect, _ := strings.Cut(t, ":")
				key, value, _ := strings.Cut(pair, "=")
				host.Taints = append(host.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
			}
			c.Hosts = append(c.Hosts, host)
		}
	}
	for _, pool := range d.Spec.Pools {
		c.Pools = append(c.Pools, Pool{Name: pool.Name, Image: must(resolveImage(pool.Image, dir)), Labels: pool.Labels, Origin: name})
	}
	if err := p.err(); err != nil {
		return nil, nil, err
	}
	return c, nil, nil
}
