package state

import (
	"cmp"
	"net/netip"
	"slices"

	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// FindHost returns the host that a spec lists at an address, or nil.
func FindHost(spec *clusterfile.Cluster, address string) *clusterfile.Host {
	return lists.Find(spec.Hosts, func(h *clusterfile.Host) bool { return h.Address == address })
}

// ControlPlanes returns a spec's control planes.
func ControlPlanes(spec *clusterfile.Cluster) []clusterfile.Host {
	return lists.Filter(spec.Hosts, func(h clusterfile.Host) bool { return h.ControlPlane })
}

// ControlPlanesIn returns a spec's control planes that are in a pool.
func ControlPlanesIn(spec *clusterfile.Cluster, pool string) []clusterfile.Host {
	return lists.Filter(spec.Hosts, func(h clusterfile.Host) bool { return h.ControlPlane && h.Pool == pool })
}

// EtcdDataDir returns etcd's data directory on each control plane.
func EtcdDataDir(spec *clusterfile.Cluster) string {
	if config := spec.Kubeadm; config != nil && config.Etcd.Local != nil {
		return cmp.Or(config.Etcd.Local.DataDir, kubeadm.DefaultEtcdDataDir)
	}
	return kubeadm.DefaultEtcdDataDir
}

// DiskReservePercent is the share of each disk that the kubelet keeps free by evicting pods. With the kubelet's
// default of 15, eviction would start together with image garbage collection, and would waste much of a large
// disk.
const DiskReservePercent = nodeconfig.DiskReservePercent

// DNSAddress returns the tenth address of the service subnet, as kubeadm does.
func DNSAddress(spec *clusterfile.Cluster) netip.Addr {
	address := spec.ServiceSubnet.Masked().Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// FindPool returns a pool of a spec, or nil.
func FindPool(spec *clusterfile.Cluster, name string) *clusterfile.Pool {
	return lists.Find(spec.Pools, func(p *clusterfile.Pool) bool { return p.Name == name })
}

// CloneSpec returns a spec whose fields, hosts and pools can be changed without changing the original.
func CloneSpec(spec *clusterfile.Cluster) *clusterfile.Cluster {
	clone := *spec
	clone.Hosts, clone.Pools = slices.Clone(spec.Hosts), slices.Clone(spec.Pools)
	return &clone
}
