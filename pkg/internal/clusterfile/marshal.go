package clusterfile

import (
	"bytes"
	"net/netip"
	"reflect"

	"sigs.k8s.io/yaml"
)

// Marshal writes a Clusterfile without secrets, from which Parse reads the same cluster.
func Marshal(c *Cluster) ([]byte, error) {
	documents := []any{c.document()}
	if c.Kubeadm != nil {
		d := *c.Kubeadm
		d.APIVersion, d.Kind = "kubeadm.k8s.io/v1beta4", "ClusterConfiguration"
		documents = append(documents, &d)
	}
	if c.Kubelet != nil {
		d := *c.Kubelet
		d.APIVersion, d.Kind = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
		documents = append(documents, &d)
	}
	if c.KubeProxy != nil {
		d := *c.KubeProxy
		d.APIVersion, d.Kind = "kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration"
		documents = append(documents, &d)
	}
	var texts [][]byte
	for _, d := range documents {
		text, err := yaml.Marshal(d)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return bytes.Join(texts, []byte("---\n")), nil
}

func (c *Cluster) document() clusterDocument {
	spec := clusterSpec{
		Image: c.Image, ImageKey: c.ImageKey, SSH: c.SSH.spec(),
		Networking: networkingSpec{rangeText(c.PodSubnet), rangeText(c.ServiceSubnet), c.DNSDomain},
	}
	var previous hostSpec
	for _, h := range c.Hosts {
		entry := hostSpec{Roles: []string{"node"}, Pool: h.Pool, Labels: h.Labels, SSH: h.SSH.spec()}
		if h.ControlPlane {
			entry.Roles = []string{"master"}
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
		spec.Pools = append(spec.Pools, poolSpec{Name: p.Name, Image: p.Image, Labels: p.Labels})
	}
	return clusterDocument{header{APIVersion, "Cluster"}, metadata{c.Name}, spec}
}

func (s SSH) spec() sshSpec {
	s.Password, s.Passphrase = "", ""
	return sshSpec(s)
}

func rangeText(r netip.Prefix) string {
	if !r.IsValid() {
		return ""
	}
	return r.String()
}
