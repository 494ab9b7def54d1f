package clusterfile

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Marshal returns a Clusterfile that parses to the same cluster, except for source locations (DefinedAt) and SSH
// passwords and passphrases. Variables and the data of file edits are kept, so protect the result like the original.
func Marshal(c *Cluster) ([]byte, error) {
	documents, err := c.encodeDocuments(func(Secret) Secret { return "" })
	if err != nil {
		return nil, err
	}
	data, err := writeYAML(documents...)
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("cluster %s would need a Clusterfile of more than %d MiB: use fewer per-host settings", c.Name, maxFileSize>>20)
	}
	return data, err
}

// encodeDocuments returns the YAML documents, starting with the Cluster. Each SSH password and passphrase (the type
// Secret) is passed through filter.
func (c *Cluster) encodeDocuments(filter func(Secret) Secret) ([]*yaml.Node, error) {
	cluster := newDocument(kindCluster, c.Name, c.toSpec(filter))
	cluster.Metadata.Generation, cluster.Metadata.CACertHash = c.Generation, c.CACertHash
	values := []any{cluster}
	if c.Kubeadm != nil {
		k := *c.Kubeadm
		k.TypeMeta = typeMeta(kubeadmVersion, kindKubeadm)
		values = append(values, k)
	}
	if c.Kubelet != nil {
		k := *c.Kubelet
		k.TypeMeta = typeMeta(kubeletVersion, kindKubelet)
		values = append(values, k)
	}
	if c.KubeProxy != nil {
		k := *c.KubeProxy
		k.TypeMeta = typeMeta(kubeProxyVersion, kindKubeProxy)
		values = append(values, k)
	}
	for _, edit := range c.Configs {
		values = append(values, newDocument(kindConfig, edit.Name, edit.toSpec()))
	}
	if !reflect.ValueOf(c.Application).IsZero() {
		values = append(values, newDocument(kindApplication, "", c.Application.toSpec()))
	}
	documents := make([]*yaml.Node, len(values))
	for i, value := range values {
		var err error
		if documents[i], err = encode(reflect.ValueOf(value)); err != nil {
			return nil, err
		}
	}
	return documents, nil
}

func newDocument[Spec any](kind, name string, spec Spec) document[Spec] {
	return document[Spec]{APIVersion: APIVersion, Kind: kind, Metadata: metadata{Name: name}, Spec: spec}
}

func (c *Cluster) toSpec(filter func(Secret) Secret) clusterSpec {
	spec := clusterSpec{
		Image: c.Image, ImageKey: c.ImageKey, SSH: c.SSH.toSpec(filter), Env: nilIfEmpty(c.Env), Endpoint: c.ControlPlaneEndpoint,
		Networking:         networkingSpec{formatSubnet(c.PodSubnet), formatSubnet(c.ServiceSubnet), c.DNSDomain},
		DeletionProtection: c.DeletionProtection, Backup: backupSpec{Schedule: c.Backup.Schedule, Recipients: c.Backup.Recipients},
	}
	spec.MTU, spec.Rollout = c.MTU, toClusterRolloutSpec(c.Rollout, c.PoolWaves)
	if spec.LocalStorage.Path = c.LocalStoragePath; len(c.Disable) > 0 {
		spec.Disable = featureNames(c.Disable)
	}
	for _, registry := range c.Registries {
		spec.Registries = append(spec.Registries, registrySpec(registry))
	}
	if c.Backup.Keep != 0 {
		spec.Backup.Keep = &c.Backup.Keep
	}
	for _, alias := range c.HostAliases {
		spec.HostAliases = append(spec.HostAliases, hostAliasSpec(alias))
	}
	// Only adjacent hosts share an entry, because the order of hosts must be preserved.
	var previous hostSpec
	for _, h := range c.Hosts {
		entry := hostSpec{Roles: []string{roleNode}, Pool: h.Pool, Labels: nilIfEmpty(h.Labels), Env: nilIfEmpty(h.Env), SSH: h.SSH.toSpec(filter)}
		if h.Schedulable {
			entry.Roles = []string{roleMaster, roleNode}
		} else if h.ControlPlane {
			entry.Roles = []string{roleMaster}
		}
		for _, taint := range h.Taints {
			entry.Taints = append(entry.Taints, taint.ToString())
		}
		if !reflect.DeepEqual(entry, previous) {
			spec.Hosts, previous = append(spec.Hosts, entry), entry
		}
		last := &spec.Hosts[len(spec.Hosts)-1]
		last.IPs = append(last.IPs, h.Address)
	}
	for _, p := range c.Pools {
		entry := poolSpec{Name: p.Name, Image: p.Image, Site: p.Site, MTU: p.MTU, Labels: nilIfEmpty(p.Labels), Values: p.Values, Rollout: toRolloutSpec(p.Rollout), RemoteShell: p.RemoteShell}
		entry.MetricsInterval, entry.DownloadRateLimit = string(p.MetricsInterval), string(p.DownloadRateLimit)
		if p.Cloud {
			entry.Type = typeCloud
		}
		spec.Pools = append(spec.Pools, entry)
	}
	return spec
}

func (s SSH) toSpec(filter func(Secret) Secret) sshSpec {
	return sshSpec{
		User: s.User, Port: s.Port, Key: s.Key, KnownHosts: s.KnownHosts, Config: s.Config,
		Password: filter(s.Password), Passphrase: filter(s.Passphrase),
	}
}

func (e FileEdit) toSpec() configSpec {
	spec := configSpec{Path: e.Path, App: e.App, Strategy: strategyOverwrite, Data: e.Data}
	if e.Merge {
		spec.Strategy = strategyMerge
	}
	var steps []string
	for _, step := range e.Process {
		steps = append(steps, string(step))
	}
	spec.Process = strings.Join(steps, "|")
	return spec
}

func (a Application) toSpec() applicationSpec {
	spec := applicationSpec{Commands: a.Commands, Launch: a.Launch}
	for _, app := range a.Apps {
		entry := appSpec{Name: app.Name, Env: nilIfEmpty(app.Env), Launch: launchSpec{app.Commands}}
		for _, edit := range app.Files {
			entry.Files = append(entry.Files, appFileSpec{edit.Path, edit.toSpec().Strategy, edit.Data})
		}
		spec.Apps = append(spec.Apps, entry)
	}
	return spec
}

func formatSubnet(r netip.Prefix) string {
	if !r.IsValid() {
		return ""
	}
	return r.String()
}
