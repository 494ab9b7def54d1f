package clusterfile

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const maxPort = 65535

// ValidateName checks the name of a "cluster", a "pool" or a "site". Such names become directories and label values.
func ValidateName(kind, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s name is empty", kind)
	case len(validation.IsDNS1123Label(name)) > 0:
		return fmt.Errorf("%q is not a valid %s name: use up to 63 lower-case letters, digits and dashes, with no dash at either end", name, kind)
	case kind == "pool" && name == apps.DefaultSubset:
		return fmt.Errorf("%q is not a valid pool name, because it is reserved for nodes without a pool: choose another name", name)
	}
	return nil
}

// Validate reports every problem of a defaulted cluster, one per line, each after its location: the file and line, or
// the flag. It does not require an image, which may come from a flag or from the running cluster.
func (c *Cluster) Validate() error {
	var p problems
	p.add(c.DefinedAt, ValidateName("cluster", c.Name))
	p.add(c.DefinedAt, validateCACertHash(c.CACertHash))
	p.add(c.DefinedAt, c.SSH.validate())
	p.add(c.DefinedAt, validateEndpoint(c.ControlPlaneEndpoint))
	c.validateNetwork(&p)
	c.validateHosts(&p)
	c.validatePools(&p)
	return p.err()
}

func validateCACertHash(text string) error {
	digits, prefixed := strings.CutPrefix(text, "sha256:")
	if text == "" || prefixed && len(digits) == 64 && strings.Trim(digits, "0123456789abcdef") == "" {
		return nil
	}
	return fmt.Errorf(`metadata.caCertHash %q is not "sha256:" and 64 hex digits: copy it from yurtadm config export, or remove it to create a new cluster`, text)
}

func validateEndpoint(text string) error {
	if text == "" {
		return nil
	}
	if _, err := nodeconfig.ParseEndpoint(text); err != nil {
		return fmt.Errorf("the control-plane endpoint %w", err)
	}
	return nil
}

func (c *Cluster) validateNetwork(p *problems) {
	p.add(c.DefinedAt, validatePodSubnet(c.PodSubnet))
	p.add(c.DefinedAt, validateServiceSubnet(c.ServiceSubnet))
	if c.PodSubnet.Overlaps(c.ServiceSubnet) {
		p.addf(c.DefinedAt, "the pod subnet %s overlaps the service subnet %s: change one of them", c.PodSubnet, c.ServiceSubnet)
	}
	if len(validation.IsDNS1123Subdomain(c.DNSDomain)) > 0 {
		p.addf(c.DefinedAt, "%q is not a valid DNS domain: use a lower-case name such as %s", c.DNSDomain, defaultDNSDomain)
	}
	if k := c.Kubelet; k != nil && k.ClusterDomain != "" && k.ClusterDomain != c.DNSDomain {
		p.addf(c.DefinedAt, "the kubelet's clusterDomain %q is not the cluster's DNS domain %q: remove it", k.ClusterDomain, c.DNSDomain)
	}
	if k := c.KubeProxy; k != nil && k.ClusterCIDR != "" && k.ClusterCIDR != c.PodSubnet.String() {
		p.addf(c.DefinedAt, "kube-proxy's clusterCIDR %q is not the pod subnet %s: set spec.networking.podSubnet instead", k.ClusterCIDR, c.PodSubnet)
	}
}

// Each node gets a /24, and kube-controller-manager splits the subnet into at most 2^16 node CIDRs.
func validatePodSubnet(r netip.Prefix) error { return validateSubnet("pod", r, 8, 24) }

// These are kubeadm's limits. Cluster DNS needs the tenth address.
func validateServiceSubnet(r netip.Prefix) error { return validateSubnet("service", r, 12, 28) }

func validateSubnet(kind string, r netip.Prefix, minBits, maxBits int) error {
	switch {
	case !r.Addr().Is4():
		return fmt.Errorf("the %s subnet %s is not supported: use an IPv4 CIDR", kind, r)
	case r.Bits() < minBits || r.Bits() > maxBits:
		return fmt.Errorf("the %s subnet %s has the wrong size: use /%d to /%d", kind, r, minBits, maxBits)
	case r != r.Masked():
		return fmt.Errorf("the %s subnet %s has host bits set: write %s", kind, r, r.Masked())
	}
	return nil
}

func (c *Cluster) validateHosts(p *problems) {
	if len(c.Hosts) > maxHosts {
		p.add(c.DefinedAt, errTooManyHosts)
		return
	}
	if !slices.ContainsFunc(c.Hosts, func(h Host) bool { return h.ControlPlane }) {
		p.addf(c.DefinedAt, "the cluster has no control plane: give one or three hosts the role master")
	}
	// The SSH port is ignored here, because all other code distinguishes hosts by address only.
	seen := map[string]string{}
	for _, h := range c.Hosts {
		address, err := parseAddress(h.Address)
		if err != nil {
			p.add(h.DefinedAt, err)
			continue
		}
		key := strings.ToLower(strings.TrimSuffix(address, "."))
		if first, duplicate := seen[key]; duplicate {
			p.addf(h.DefinedAt, "host %s is listed twice, first at %s: remove one", h.Address, cmp.Or(first, "an earlier place"))
			continue
		}
		seen[key] = h.DefinedAt
		if h.ControlPlane {
			p.add(h.DefinedAt, c.validateControlPlane(h))
		}
		if h.SSH.User != c.SSH.User || h.SSH.Port != c.SSH.Port {
			p.add(h.DefinedAt, h.SSH.validate())
		}
		validateLabels(p, h.DefinedAt, h.Labels)
		validateTaints(p, h.DefinedAt, h.Taints)
	}
}

func (c *Cluster) validatePools(p *problems) {
	seen := map[string]bool{}
	for _, pool := range c.Pools {
		p.add(pool.DefinedAt, ValidateName("pool", pool.Name))
		if seen[pool.Name] {
			p.addf(pool.DefinedAt, "pool %q is listed twice: merge the two entries", pool.Name)
		}
		seen[pool.Name] = true
		if pool.Site != "" {
			p.add(pool.DefinedAt, ValidateName("site", pool.Site))
		}
		validateLabels(p, pool.DefinedAt, pool.Labels)
	}
}

func (s SSH) validate() error {
	switch {
	case s.Port < 0 || s.Port > maxPort:
		return fmt.Errorf("the SSH port %d is not between 1 and %d", s.Port, maxPort)
	case strings.ContainsFunc(s.User, unicode.IsControl):
		return fmt.Errorf("the SSH user %q contains a control character", s.User)
	}
	return nil
}

func validateLabels(p *problems, location string, labels map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		p.add(location, validateKeyValue("label", key, labels[key]))
		if key == openyurt.NodePoolLabel {
			p.addf(location, "the label %s is set from the host's pool: set pool instead", key)
		}
	}
}

func validateTaints(p *problems, location string, taints []corev1.Taint) {
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	seen := map[corev1.Taint]bool{}
	for _, taint := range taints {
		identity := corev1.Taint{Key: taint.Key, Effect: taint.Effect}
		p.add(location, validateKeyValue("taint", taint.Key, taint.Value))
		if !slices.Contains(effects, taint.Effect) {
			p.addf(location, "taint %q has the invalid effect %q: use NoSchedule, PreferNoSchedule or NoExecute", taint.Key, taint.Effect)
		}
		if seen[identity] {
			p.addf(location, "taint %q is listed twice with the effect %s: remove one", taint.Key, taint.Effect)
		}
		seen[identity] = true
	}
}

func validateKeyValue(kind, key, value string) error {
	const rule = "up to 63 letters, digits, dashes, dots and underscores, with a letter or digit at each end"
	if len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("%q is not a valid %s key: after an optional prefix such as example.com/, use %s", key, kind, rule)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("%s %s has the invalid value %q: use %s", kind, key, value, rule)
	}
	return nil
}
