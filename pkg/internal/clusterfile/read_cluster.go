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
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	typeEdge  = "edge"
	typeCloud = "cloud"
)

func (r *reader) readCluster(root *yaml.Node) {
	var d document[clusterSpec]
	r.decode(root, &d)
	c, spec := &r.cluster, &d.Spec
	c.Name, c.DefinedAt, c.Env = d.Metadata.Name, r.location(root.Line), nilIfEmpty(spec.Env)
	// A name that is present but empty is probably a templating error, and must not select the default cluster.
	if line, named := r.valueLines[&d.Metadata.Name]; named {
		r.problems.add(r.location(line), ValidateName("cluster", c.Name))
	}
	if c.Generation = d.Metadata.Generation; c.Generation < 0 {
		r.failf(r.valueLines[&d.Metadata.Generation], "metadata.generation is negative: remove it, or export the file again")
	}
	c.CACertHash = strings.ToLower(strings.TrimSpace(d.Metadata.CACertHash))
	r.problems.add(r.location(r.valueLines[&d.Metadata.CACertHash]), validateCACertHash(c.CACertHash))
	c.Image, c.ImageKey = r.readPath(&spec.Image, resolveImage), r.readPath(&spec.ImageKey, resolveImageKey)
	c.DeletionProtection, c.Backup = spec.DeletionProtection, r.readBackup(&spec.Backup)
	const inheritsEncrypted = false // Only a host inherits ssh.encrypted, from the cluster.
	c.SSH = r.readSSH(&spec.SSH, inheritsEncrypted)
	if r.isSealer {
		c.SSH.User = cmp.Or(c.SSH.User, "root")
	}
	r.readNetwork(spec)
	c.MTU, c.Registries = r.readMTU(&spec.MTU), r.readRegistries(spec)
	c.Rollout, c.PoolWaves = r.readRollout(&spec.Rollout.rolloutSpec), r.readPoolWaves(&spec.Rollout)
	c.Disable, c.LocalStoragePath = r.readDisable(spec), r.readLocalStoragePath(&spec.LocalStorage)
	r.readEndpoint(spec)
	r.readHosts(spec)
	for i := range spec.Pools {
		c.Pools = append(c.Pools, r.readPool(&spec.Pools[i]))
	}
	r.warnOfMisspelledPools()
	for i := range spec.HostAliases {
		c.HostAliases = append(c.HostAliases, r.readHostAlias(&spec.HostAliases[i]))
	}
	if len(spec.Commands) > 0 {
		c.Application.Commands = spec.Commands
	}
	if spec.AppNames != nil {
		c.Application.Launch = removeEmptyNames(spec.AppNames)
	}
	if len(spec.CertSANs) > 0 {
		if c.Kubeadm == nil {
			c.Kubeadm = &kubeadm.ClusterConfiguration{TypeMeta: typeMeta(kubeadmVersion, kindKubeadm)}
		}
		c.Kubeadm.APIServer.CertSANs = append(c.Kubeadm.APIServer.CertSANs, spec.CertSANs...)
	}
}

func (r *reader) readBackup(spec *backupSpec) backup.Policy {
	policy := backup.Policy{Schedule: strings.TrimSpace(spec.Schedule)}
	_, err := policy.ParseSchedule()
	r.problems.add(r.location(r.valueLines[&spec.Schedule]), err)
	if spec.Keep != nil {
		if policy.Keep = *spec.Keep; policy.Keep < 1 || policy.Keep > backup.MaxKeep {
			r.failf(r.valueLines[&spec.Keep], "spec.backup.keep is %d: use a number from 1 to %d", policy.Keep, backup.MaxKeep)
		}
	}
	for _, recipient := range spec.Recipients {
		policy.Recipients = append(policy.Recipients, strings.TrimSpace(recipient))
	}
	r.problems.add(r.location(r.valueLines[&spec.Recipients]), policy.Encryption().Check())
	return policy
}

func (r *reader) readPool(spec *poolSpec) Pool {
	kind := strings.ToLower(strings.TrimSpace(spec.Type))
	if types := []string{typeEdge, typeCloud}; kind != "" && !slices.Contains(types, kind) {
		r.failf(r.valueLines[&spec.Type], "the pool type %q is unknown: %s", spec.Type, suggestChoice(kind, types))
	}
	interval, err := metrics.ParseInterval(spec.MetricsInterval)
	if err != nil {
		r.failf(r.valueLines[&spec.MetricsInterval], "metricsInterval %v", err)
	}
	rateLimit, err := nodeconfig.ParseRateLimit(spec.DownloadRateLimit)
	if err != nil {
		r.failf(r.valueLines[&spec.DownloadRateLimit], "downloadRateLimit %v", err)
	}
	return Pool{
		Name: spec.Name, Image: r.readPath(&spec.Image, resolveImage), Labels: nilIfEmpty(spec.Labels),
		Site: spec.Site, Cloud: kind == typeCloud, MTU: r.readMTU(&spec.MTU), Values: spec.Values,
		MetricsInterval: interval, DownloadRateLimit: rateLimit,
		Rollout: r.readRollout(&spec.Rollout), RemoteShell: spec.RemoteShell, DefinedAt: r.location(r.valueLines[spec]),
	}
}

func (r *reader) readEndpoint(spec *clusterSpec) {
	c, fromKubeadm := &r.cluster, new(string)
	if c.Kubeadm != nil {
		fromKubeadm = &c.Kubeadm.ControlPlaneEndpoint
	}
	endpoint := r.chooseSetting("control-plane endpoint", &spec.Endpoint, fromKubeadm)
	r.problems.add(r.location(r.valueLines[endpoint]), validateEndpoint(*endpoint))
	c.ControlPlaneEndpoint, *fromKubeadm = *endpoint, ""
}

func (r *reader) readPath(value *string, resolver func(path, dir string) (string, error)) string {
	path, err := resolver(*value, r.dir)
	r.problems.add(r.location(r.valueLines[value]), err)
	return path
}

// readNetwork collects the subnets and the DNS domain from all the fields that can set them.
func (r *reader) readNetwork(spec *clusterSpec) {
	c, fromKubeadm := &r.cluster, &kubeadm.Networking{}
	if c.Kubeadm != nil {
		fromKubeadm = &c.Kubeadm.Networking
	}
	// yurtadm also reads the Clusterfiles of the cluster installer sealer. sealer's images render their kubeadm
	// configuration from these two variables.
	var envPods, envServices string
	if r.isSealer {
		envPods, envServices = spec.Env["PodCIDR"], spec.Env["SvcCIDR"]
		r.valueLines[&envPods], r.valueLines[&envServices] = r.valueLines[&spec.Env], r.valueLines[&spec.Env]
	}
	c.PodSubnet = r.readSubnet(validatePodSubnet, r.chooseSetting("pod subnet", &spec.Networking.PodSubnet, &spec.Network.PodCIDR, &fromKubeadm.PodSubnet, &envPods))
	c.ServiceSubnet = r.readSubnet(validateServiceSubnet, r.chooseSetting("service subnet", &spec.Networking.ServiceSubnet, &spec.Network.SvcCIDR, &fromKubeadm.ServiceSubnet, &envServices))
	c.DNSDomain = *r.chooseSetting("DNS domain", &spec.Networking.DNSDomain, &fromKubeadm.DNSDomain)
	*fromKubeadm = kubeadm.Networking{}
}

// chooseSetting returns the value that is set, and reports an error if two values conflict.
func (r *reader) chooseSetting(what string, values ...*string) *string {
	chosen := values[0]
	for _, value := range values[1:] {
		if *chosen == "" {
			chosen = value
		} else if *value != "" && *value != *chosen {
			r.failf(r.valueLines[value], "the %s is %q here but %q on line %d: remove one", what, *value, *chosen, r.valueLines[chosen])
		}
	}
	return chosen
}

func (r *reader) readSubnet(validate func(netip.Prefix) error, text *string) netip.Prefix {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(*text))
	if err == nil {
		r.problems.add(r.location(r.valueLines[text]), validate(prefix))
	} else if *text != "" {
		r.failf(r.valueLines[text], "%q is not a valid CIDR: write one IPv4 CIDR, such as 10.32.0.0/16", *text)
	}
	return prefix
}

func (r *reader) readHostAlias(spec *hostAliasSpec) corev1.HostAlias {
	if ip, err := netip.ParseAddr(spec.IP); err != nil || ip.Zone() != "" {
		r.failf(r.valueLines[spec], "a host alias needs an IP address as its ip, not %q", spec.IP)
	}
	if len(spec.Hostnames) == 0 || slices.ContainsFunc(spec.Hostnames, func(name string) bool { return !hostNamePattern.MatchString(name) }) {
		r.failf(r.valueLines[spec], "a host alias needs a list of host names as its hostnames, not %q", spec.Hostnames)
	}
	return corev1.HostAlias(*spec)
}

// nilIfEmpty normalizes an empty map to nil, so that equal clusters compare equal.
func nilIfEmpty(m map[string]string) map[string]string {
	if len(m) == 0 {
		return nil
	}
	return m
}
