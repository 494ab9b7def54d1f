package plan

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// checkImmutable rejects changes to immutable settings. requested is the user's input, in which an omitted subnet
// means the cluster's current one. spec has defaults applied.
func checkImmutable(r *state.Record, requested, spec *clusterfile.Cluster) error {
	problems := compareNetworking(r, requested)
	sameSubnet := *spec
	if sameSubnet.PodSubnet = r.Spec.PodSubnet; sameSubnet.NodeCapacity() != r.Spec.NodeCapacity() {
		problems = append(problems, failure.Problem{Where: "node-cidr-mask-size", Text: "would change the size of each node's pod CIDR"})
	}
	if current, desired := state.EtcdDataDir(r.Spec), state.EtcdDataDir(spec); current != desired {
		problems = append(problems, failure.Problem{Where: "etcd's dataDir", Text: fmt.Sprintf("is %s, not %s", current, desired)})
	}
	for _, h := range spec.Hosts {
		if current := state.FindHost(r.Spec, h.Address); current != nil && current.ControlPlane != h.ControlPlane {
			problems = append(problems, failure.Problem{Where: h.Address, Text: fmt.Sprintf("cannot change its role (%s)\nremove it with one apply, and add it with the next", h.DefinedAt)})
		}
	}
	for _, pool := range requested.Pools {
		if current := r.Pool(pool.Name); current != nil && current.Cloud != pool.Cloud {
			problems = append(problems, failure.Problem{Where: "pool " + pool.Name, Text: fmt.Sprintf("cannot change its type (%s)", pool.DefinedAt)})
		}
	}
	if len(problems) > 0 {
		return &failure.List{Headline: "These cluster settings are immutable. Nothing was changed.", Problems: problems}
	}
	return nil
}

// CheckInitMatches rejects an init whose settings differ from the cluster record. requested is the user's input,
// in which an omitted setting means the cluster's current value. spec has defaults applied. bootstrapping is true if r
// is the bootstrap record of an interrupted init.
func CheckInitMatches(r *state.Record, requested, spec *clusterfile.Cluster, img *image.Image, bootstrapping bool) error {
	if spec.Name != r.Spec.Name {
		return &state.WrongClusterError{Host: state.ControlPlanes(spec)[0].Address, Expected: state.ClusterID{Name: spec.Name}, Found: state.ClusterID{Name: r.Spec.Name}}
	}
	var problems []failure.Problem
	compare := func(what string, given bool, current, desired string) {
		if given && current != desired {
			problems = append(problems, failure.Problem{Where: what, Text: fmt.Sprintf("is %s, not %s", current, desired)})
		}
	}
	compare("image", r.Image.Root.Digest != img.Root.Digest, r.Image.String(), state.NewImageRef(img).String())
	compare("control planes", true, addressList(state.ControlPlanes(r.Spec)), addressList(state.ControlPlanes(spec)))
	compare("control-plane endpoint", requested.ControlPlaneEndpoint != "", r.Spec.ControlPlaneEndpoint, requested.ControlPlaneEndpoint)
	problems = slices.Concat(problems, compareNetworking(r, requested), compareRoles(r, requested))
	if !bootstrapping {
		problems = slices.Concat(problems,
			compareDocument("ClusterConfiguration", r.Spec.Kubeadm, requested.Kubeadm),
			compareDocument("KubeletConfiguration", r.Spec.Kubelet, requested.Kubelet),
			compareDocument("KubeProxyConfiguration", r.Spec.KubeProxy, requested.KubeProxy),
			compareDocument("hostAliases", r.Spec.HostAliases, requested.HostAliases),
			compareDocument("registries", r.Spec.Registries, requested.Registries),
			compareDocument("disable", r.Spec.Disable, requested.Disable),
			compareDocument("localStorage", r.Spec.LocalStoragePath, requested.LocalStoragePath),
			compareDocument("mtu", r.Spec.MTU, requested.MTU),
			compareDocument("rollout", r.Spec.Rollout, requested.Rollout),
			compareDocument("rollout.poolWaves", r.Spec.PoolWaves, requested.PoolWaves),
			compareDocument("backup", r.Spec.Backup, requested.Backup),
			compareDocument("deletionProtection", new(r.Spec.HasDeletionProtection()), requested.DeletionProtection))
	}
	if len(problems) == 0 {
		return nil
	}
	return &failure.List{Headline: fmt.Sprintf("Cluster %s was created with different settings, and init does not change them. "+
		"Use the same settings, or change them with yurtadm apply.", r.Spec.Name), Problems: problems}
}

func compareNetworking(r *state.Record, requested *clusterfile.Cluster) (problems []failure.Problem) {
	for _, setting := range []struct {
		name             string
		given            bool
		current, desired string
	}{
		{"pod subnet", requested.PodSubnet.IsValid(), r.Spec.PodSubnet.String(), requested.PodSubnet.String()},
		{"service subnet", requested.ServiceSubnet.IsValid(), r.Spec.ServiceSubnet.String(), requested.ServiceSubnet.String()},
		{"DNS domain", requested.DNSDomain != "", r.Spec.DNSDomain, requested.DNSDomain},
	} {
		if setting.given && setting.current != setting.desired {
			problems = append(problems, failure.Problem{Where: setting.name, Text: fmt.Sprintf("is %s, not %s", setting.current, setting.desired)})
		}
	}
	return problems
}

// CopySettingsForRetry copies the settings that may have caused an earlier init to fail. Control plane settings are
// copied only while bootstrapping, before the API server has the record. Application settings are always copied,
// because applications are installed only once.
func CopySettingsForRetry(r *state.Record, requested *clusterfile.Cluster, bootstrapping bool) {
	if requested.DefinedAt == "" {
		return // There is no Clusterfile, and these settings have no flags.
	}
	if bootstrapping {
		r.Spec.Kubeadm, r.Spec.Kubelet, r.Spec.KubeProxy, r.Spec.HostAliases = requested.Kubeadm, requested.Kubelet, requested.KubeProxy, requested.HostAliases
		r.Spec.Registries, r.Spec.MTU = requested.Registries, requested.MTU
		r.Spec.Disable, r.Spec.LocalStoragePath = requested.Disable, requested.LocalStoragePath
		r.CopyRolloutPolicy(requested)
		r.Spec.Backup, r.Spec.DeletionProtection = requested.Backup, requested.DeletionProtection
	}
	// Configs are the Clusterfile's edits of the image's files.
	r.Spec.Env, r.Spec.Configs, r.Spec.Application = requested.Env, requested.Configs, requested.Application
}

func compareDocument[T any](kind string, current, desired T) []failure.Problem {
	var absent T
	if equality.Semantic.DeepEqual(desired, absent) || equality.Semantic.DeepEqual(current, desired) {
		return nil
	}
	return []failure.Problem{{Where: kind, Text: "differs from the one that the cluster was created with"}}
}

func addressList(hosts []clusterfile.Host) string {
	addresses := make([]string, len(hosts))
	for i, h := range hosts {
		addresses[i] = h.Address
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}
