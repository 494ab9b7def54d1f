package clusterfile

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
)

const (
	typeEdge  = "edge"
	typeCloud = "cloud"
)

func (r *reader) readCluster(root *yaml.Node) {
	var d document[clusterSpec]
	r.decode(root, &d)
	c, spec := &r.cluster, &d.Spec
	c.Name, c.Origin, c.Env = d.Metadata.Name, r.origin(root.Line), orNil(spec.Env)
	// A name that is there but empty is likely a template's slip, and must not pick the default cluster.
	if line, named := r.lines[&d.Metadata.Name]; named {
		r.problems.add(r.origin(line), ValidateName("cluster", c.Name))
	}
	if c.Generation = d.Metadata.Generation; c.Generation < 0 {
		r.failf(r.lines[&d.Metadata.Generation], "metadata.generation is below 0: remove it, or export the file again")
	}
	c.CACertHash = strings.ToLower(strings.TrimSpace(d.Metadata.CACertHash))
	r.problems.add(r.origin(r.lines[&d.Metadata.CACertHash]), validateCACertHash(c.CACertHash))
	c.Image, c.ImageKey = r.path(&spec.Image, resolveImage), r.path(&spec.ImageKey, resolveKey)
	c.DeletionProtection, c.Backup = spec.DeletionProtection, r.backup(&spec.Backup)
	c.SSH = r.ssh(&spec.SSH, false)
	if r.sealer {
		c.SSH.User = cmp.Or(c.SSH.User, "root")
	}
	r.readNetwork(spec)
	r.readEndpoint(spec)
	r.readHosts(spec)
	for i := range spec.Pools {
		c.Pools = append(c.Pools, r.pool(&spec.Pools[i]))
	}
	for i := range spec.HostAliases {
		c.HostAliases = append(c.HostAliases, r.hostAlias(&spec.HostAliases[i]))
	}
	if len(spec.Commands) > 0 {
		c.Application.Commands = spec.Commands
	}
	if spec.AppNames != nil {
		c.Application.Launch = launchList(spec.AppNames)
	}
	if len(spec.CertSANs) > 0 {
		if c.Kubeadm == nil {
			c.Kubeadm = &kubeadm.ClusterConfiguration{TypeMeta: typeMeta(kubeadmVersion, kindKubeadm)}
		}
		c.Kubeadm.APIServer.CertSANs = append(c.Kubeadm.APIServer.CertSANs, spec.CertSANs...)
	}
}

func (r *reader) backup(spec *backupSpec) backup.Policy {
	policy := backup.Policy{Schedule: strings.TrimSpace(spec.Schedule)}
	_, err := policy.ParseSchedule()
	r.problems.add(r.origin(r.lines[&spec.Schedule]), err)
	if spec.Keep != nil {
		if policy.Keep = *spec.Keep; policy.Keep < 1 || policy.Keep > backup.MaxKeep {
			r.failf(r.lines[&spec.Keep], "spec.backup.keep is %d: use a number from 1 to %d", policy.Keep, backup.MaxKeep)
		}
	}
	for _, recipient := range spec.Recipients {
		policy.Recipients = append(policy.Recipients, strings.TrimSpace(recipient))
	}
	r.problems.add(r.origin(r.lines[&spec.Recipients]), policy.Encryption().Check())
	return policy
}

func (r *reader) pool(spec *poolSpec) Pool {
	kind := strings.ToLower(strings.TrimSpace(spec.Type))
	if types := []string{typeEdge, typeCloud}; kind != "" && !slices.Contains(types, kind) {
		r.failf(r.lines[&spec.Type], "the pool type %q is unknown: %s", spec.Type, orChoose(kind, types))
	}
	return Pool{
		Name: spec.Name, Image: r.path(&spec.Image, resolveImage), Labels: orNil(spec.Labels),
		Site: spec.Site, Cloud: kind == typeCloud, Origin: r.origin(r.lines[spec]),
	}
}

func (r *reader) readEndpoint(spec *clusterSpec) {
	c, fromKubeadm := &r.cluster, new(string)
	if c.Kubeadm != nil {
		fromKubeadm = &c.Kubeadm.ControlPlaneEndpoint
	}
	endpoint := r.agreed("control-plane endpoint", &spec.Endpoint, fromKubeadm)
	r.problems.add(r.origin(r.lines[endpoint]), validateEndpoint(*endpoint))
	c.ControlPlaneEndpoint, *fromKubeadm = *endpoint, ""
}

func (r *reader) path(value *string, resolve func(path, dir string) (string, error)) string {
	path, err := resolve(*value, r.dir)
	r.problems.add(r.origin(r.lines[value]), err)
	return path
}

// readNetwork gathers the ranges from all the places that may state them.
func (r *reader) readNetwork(spec *clusterSpec) {
	c, fromKubeadm := &r.cluster, &kubeadm.Networking{}
	if c.Kubeadm != nil {
		fromKubeadm = &c.Kubeadm.Networking
	}
	// sealer's images fill their kubeadm configuration in from these two variables.
	var envPods, envServices string
	if r.sealer {
		envPods, envServices = spec.Env["PodCIDR"], spec.Env["SvcCIDR"]
		r.lines[&envPods], r.lines[&envServices] = r.lines[&spec.Env], r.lines[&spec.Env]
	}
	c.PodSubnet = r.addressRange(validatePodRange, r.agreed("pod range", &spec.Networking.PodSubnet, &spec.Network.PodCIDR, &fromKubeadm.PodSubnet, &envPods))
	c.ServiceSubnet = r.addressRange(validateServiceRange, r.agreed("service range", &spec.Networking.ServiceSubnet, &spec.Network.SvcCIDR, &fromKubeadm.ServiceSubnet, &envServices))
	c.DNSDomain = *r.agreed("DNS domain", &spec.Networking.DNSDomain, &fromKubeadm.DNSDomain)
	*fromKubeadm = kubeadm.Networking{}
}

// agreed returns the value that is set, and complains if two are and differ.
func (r *reader) agreed(what string, values ...*string) *string {
	chosen := values[0]
	for _, value := range values[1:] {
		if *chosen == "" {
			chosen = value
		} else if *value != "" && *value != *chosen {
			r.failf(r.lines[value], "the %s is %q here but %q on line %d: remove one", what, *value, *chosen, r.lines[chosen])
		}
	}
	return chosen
}

func (r *reader) addressRange(validate func(netip.Prefix) error, text *string) netip.Prefix {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(*text))
	if err == nil {
		r.problems.add(r.origin(r.lines[text]), validate(prefix))
	} else if *text != "" {
		r.failf(r.lines[text], "%q is not an address range: write one IPv4 range, such as 10.32.0.0/16", *text)
	}
	return prefix
}

func (r *reader) hostAlias(spec *hostAliasSpec) corev1.HostAlias {
	if ip, err := netip.ParseAddr(spec.IP); err != nil || ip.Zone() != "" {
		r.failf(r.lines[spec], "a host alias needs an IP address as its ip, not %q", spec.IP)
	}
	if len(spec.Hostnames) == 0 || slices.ContainsFunc(spec.Hostnames, func(name string) bool { return !hostName.MatchString(name) }) {
		r.failf(r.lines[spec], "a host alias needs a list of host names as its hostnames, not %q", spec.Hostnames)
	}
	return corev1.HostAlias(*spec)
}

// orNil gives "nothing" one form, so that equal clusters compare equal.
func orNil(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}
