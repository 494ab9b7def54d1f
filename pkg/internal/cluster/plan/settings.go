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

// checkFixed refuses a change to what cannot change. asked is what the user wrote, in which a range
// that is left out means the cluster's own; spec has its defaults.
func checkFixed(r *state.Record, asked, spec *clusterfile.Cluster) error {
	problems := compareRanges(r, asked)
	sameRange := *spec
	if sameRange.PodSubnet = r.Spec.PodSubnet; state.NodeCapacity(&sameRange) != state.NodeCapacity(r.Spec) {
		problems = append(problems, failure.Problem{Where: "node-cidr-mask-size", Text: "would change the size of each node's share of the pod range"})
	}
	if has, wants := state.EtcdDataDir(r.Spec), state.EtcdDataDir(spec); has != wants {
		problems = append(problems, failure.Problem{Where: "etcd's dataDir", Text: fmt.Sprintf("is %s, not %s", has, wants)})
	}
	for _, h := range spec.Hosts {
		if has := state.FindHost(r.Spec, h.Address); has != nil && has.ControlPlane != h.ControlPlane {
			problems = append(problems, failure.Problem{Where: h.Address, Text: fmt.Sprintf("cannot change its role (%s)\nremove it with one apply, and add it with the next", h.Origin)})
		}
	}
	for _, pool := range asked.Pools {
		if has := r.Pool(pool.Name); has != nil && has.Cloud != pool.Cloud {
			problems = append(problems, failure.Problem{Where: "pool " + pool.Name, Text: fmt.Sprintf("cannot change its type (%s)", pool.Origin)})
		}
	}
	if len(problems) > 0 {
		return &failure.List{Headline: "These settings of a cluster cannot change. Nothing was changed.", Problems: problems}
	}
	return nil
}

// CheckSame refuses an init that describes another cluster than the recorded one. asked is what the
// user wrote, in which a setting that is left out means the cluster's own; spec has its defaults.
func CheckSame(r *state.Record, asked, spec *clusterfile.Cluster, img *image.Image, bootstrapping bool) error {
	if spec.Name != r.Spec.Name {
		return &state.WrongClusterError{Host: state.ControlPlanes(spec)[0].Address, Asked: state.ClusterID{Name: spec.Name}, Found: state.ClusterID{Name: r.Spec.Name}}
	}
	var problems []failure.Problem
	compare := func(what string, given bool, has, wants string) {
		if given && has != wants {
			problems = append(problems, failure.Problem{Where: what, Text: fmt.Sprintf("is %s, not %s", has, wants)})
		}
	}
	compare("image", r.Image.Root.Digest != img.Root.Digest, r.Image.String(), state.RefOf(img).String())
	compare("control planes", true, addressList(state.ControlPlanes(r.Spec)), addressList(state.ControlPlanes(spec)))
	compare("control-plane endpoint", asked.ControlPlaneEndpoint != "", r.Spec.ControlPlaneEndpoint, asked.ControlPlaneEndpoint)
	problems = append(problems, compareRanges(r, asked)...)
	if !bootstrapping {
		problems = slices.Concat(problems,
			compareDocument("ClusterConfiguration", r.Spec.Kubeadm, asked.Kubeadm),
			compareDocument("KubeletConfiguration", r.Spec.Kubelet, asked.Kubelet),
			compareDocument("KubeProxyConfiguration", r.Spec.KubeProxy, asked.KubeProxy),
			compareDocument("hostAliases", r.Spec.HostAliases, asked.HostAliases),
			compareDocument("backup", r.Spec.Backup, asked.Backup),
			compareDocument("deletionProtection", new(r.Spec.Protected()), asked.DeletionProtection))
	}
	if len(problems) == 0 {
		return nil
	}
	return &failure.List{Headline: fmt.Sprintf("Cluster %s was made with other settings, and init does not change them. "+
		"Give the same ones; yurtadm apply makes changes.", r.Spec.Name), Problems: problems}
}

func compareRanges(r *state.Record, asked *clusterfile.Cluster) (problems []failure.Problem) {
	for _, setting := range []struct {
		name       string
		given      bool
		has, wants string
	}{
		{"pod range", asked.PodSubnet.IsValid(), r.Spec.PodSubnet.String(), asked.PodSubnet.String()},
		{"service range", asked.ServiceSubnet.IsValid(), r.Spec.ServiceSubnet.String(), asked.ServiceSubnet.String()},
		{"DNS domain", asked.DNSDomain != "", r.Spec.DNSDomain, asked.DNSDomain},
	} {
		if setting.given && setting.has != setting.wants {
			problems = append(problems, failure.Problem{Where: setting.name, Text: fmt.Sprintf("is %s, not %s", setting.has, setting.wants)})
		}
	}
	return problems
}

// TakeCorrections takes over the settings that may be why an earlier init failed: the control
// plane's until it has come up, and at any time those of applications, which are installed only once.
func TakeCorrections(r *state.Record, asked *clusterfile.Cluster, bootstrapping bool) {
	if asked.Origin == "" {
		return // Flags say nothing of these.
	}
	if bootstrapping {
		r.Spec.Kubeadm, r.Spec.Kubelet, r.Spec.KubeProxy, r.Spec.HostAliases = asked.Kubeadm, asked.Kubelet, asked.KubeProxy, asked.HostAliases
		r.Spec.Backup, r.Spec.DeletionProtection = asked.Backup, asked.DeletionProtection
	}
	r.Spec.Env, r.Spec.Configs, r.Spec.Application = asked.Env, asked.Configs, asked.Application
}

func compareDocument[T any](kind string, has, wants T) []failure.Problem {
	var absent T
	if equality.Semantic.DeepEqual(wants, absent) || equality.Semantic.DeepEqual(has, wants) {
		return nil
	}
	return []failure.Problem{{Where: kind, Text: "differs from the one that the cluster was made with"}}
}

func addressList(hosts []clusterfile.Host) string {
	addresses := make([]string, len(hosts))
	for i, h := range hosts {
		addresses[i] = h.Address
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}
