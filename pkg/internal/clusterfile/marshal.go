package clusterfile

import (
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Marshal writes a Clusterfile from which Parse reads the same cluster, but for every Origin and Secret.
// Variables and the data of file edits are kept, so store the result as privately as the file it came from.
func Marshal(c *Cluster) ([]byte, error) {
	documents, err := c.documents(func(Secret) Secret { return "" })
	if err != nil {
		return nil, err
	}
	data, err := writeYAML(documents...)
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("cluster %s would need a Clusterfile of more than %d MiB: give fewer hosts settings of their own", c.Name, maxFileSize>>20)
	}
	return data, err
}

// documents has the Cluster first. Each Secret goes through filter.
func (c *Cluster) documents(filter func(Secret) Secret) ([]*yaml.Node, error) {
	cluster := newDocument(kindCluster, c.Name, c.spec(filter))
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
		values = append(values, newDocument(kindConfig, edit.Name, edit.spec()))
	}
	if !reflect.ValueOf(c.Application).IsZero() {
		values = append(values, newDocument(kindApplication, "", c.Application.spec()))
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

func (c *Cluster) spec(filter func(Secret) Secret) clusterSpec {
	spec := clusterSpec{
		Image: c.Image, ImageKey: c.ImageKey, SSH: c.SSH.spec(filter), Env: orNil(c.Env), Endpoint: c.ControlPlaneEndpoint,
		Networking:         networkingSpec{rangeText(c.PodSubnet), rangeText(c.ServiceSubnet), c.DNSDomain},
		DeletionProtection: c.DeletionProtection, Backup: backupSpec{Schedule: c.Backup.Schedule, Recipients: c.Backup.Recipients},
	}
	if c.Backup.Keep != 0 {
		spec.Backup.Keep = &c.Backup.Keep
	}
	for _, alias := range c.HostAliases {
		spec.HostAliases = append(spec.HostAliases, hostAliasSpec(alias))
	}
	// Only neighbours share an entry, since the order of hosts is part of the cluster.
	var previous hostSpec
	for _, h := range c.Hosts {
		entry := hostSpec{Roles: []string{roleNode}, Pool: h.Pool, Labels: orNil(h.Labels), Env: orNil(h.Env), SSH: h.SSH.spec(filter)}
		if h.ControlPlane {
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
		entry := poolSpec{Name: p.Name, Image: p.Image, Site: p.Site, Labels: orNil(p.Labels)}
		if p.Cloud {
			entry.Type = typeCloud
		}
		spec.Pools = append(spec.Pools, entry)
	}
	return spec
}

func (s SSH) spec(filter func(Secret) Secret) sshSpec {
	return sshSpec{
		User: s.User, Port: s.Port, Key: s.Key, KnownHosts: s.KnownHosts, Config: s.Config,
		Password: filter(s.Password), Passphrase: filter(s.Passphrase),
	}
}

func (e FileEdit) spec() configSpec {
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

func (a Application) spec() applicationSpec {
	spec := applicationSpec{Commands: a.Commands, Launch: a.Launch}
	for _, app := range a.Apps {
		entry := appSpec{Name: app.Name, Env: orNil(app.Env), Launch: launchSpec{app.Commands}}
		for _, edit := range app.Files {
			entry.Files = append(entry.Files, appFileSpec{edit.Path, edit.spec().Strategy, edit.Data})
		}
		spec.Apps = append(spec.Apps, entry)
	}
	return spec
}

func rangeText(r netip.Prefix) string {
	if !r.IsValid() {
		return ""
	}
	return r.String()
}
