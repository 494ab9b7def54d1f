package cluster

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// checkSame refuses an init that describes another cluster than the recorded one. asked is what the
// user wrote, in which a setting that is left out means the cluster's own; spec has its defaults.
func (r *record) checkSame(asked, spec *clusterfile.Cluster, img *image.Image) error {
	if spec.Name != r.spec.Name {
		return &wrongClusterError{asked: spec.Name, found: r.spec.Name}
	}
	var problems []problem
	compare := func(what string, given bool, has, wants string) {
		if given && has != wants {
			problems = append(problems, problem{what, fmt.Sprintf("is %s, not %s", has, wants)})
		}
	}
	compare("image", r.Image.Root.Digest != img.Root.Digest, r.Image.String(), refOf(img).String())
	compare("control planes", true, addressList(controlPlanes(r.spec)), addressList(controlPlanes(spec)))
	compare("control-plane endpoint", asked.ControlPlaneEndpoint != "", r.spec.ControlPlaneEndpoint, asked.ControlPlaneEndpoint)
	problems = append(problems, r.compareRanges(asked)...)
	if r.stored != nil {
		problems = slices.Concat(problems,
			compareDocument("ClusterConfiguration", r.spec.Kubeadm, asked.Kubeadm),
			compareDocument("KubeletConfiguration", r.spec.Kubelet, asked.Kubelet),
			compareDocument("KubeProxyConfiguration", r.spec.KubeProxy, asked.KubeProxy),
			compareDocument("hostAliases", r.spec.HostAliases, asked.HostAliases))
	}
	if len(problems) == 0 {
		return nil
	}
	return &hostProblems{fmt.Sprintf("Cluster %s was made with other settings, and init does not change them. "+
		"Give the same ones; yurtadm apply makes changes.", r.spec.Name), problems}
}

func (r *record) compareRanges(asked *clusterfile.Cluster) (problems []problem) {
	for _, setting := range []struct {
		name       string
		given      bool
		has, wants string
	}{
		{"pod range", asked.PodSubnet.IsValid(), r.spec.PodSubnet.String(), asked.PodSubnet.String()},
		{"service range", asked.ServiceSubnet.IsValid(), r.spec.ServiceSubnet.String(), asked.ServiceSubnet.String()},
		{"DNS domain", asked.DNSDomain != "", r.spec.DNSDomain, asked.DNSDomain},
	} {
		if setting.given && setting.has != setting.wants {
			problems = append(problems, problem{setting.name, fmt.Sprintf("is %s, not %s", setting.has, setting.wants)})
		}
	}
	return problems
}

// takeCorrections takes over the settings that may be why an earlier init failed: the control
// plane's until it has come up, and at any time those of applications, which are installed only once.
func (r *record) takeCorrections(asked *clusterfile.Cluster) {
	if asked.Origin == "" {
		return // Flags say nothing of these.
	}
	if r.stored == nil {
		r.spec.Kubeadm, r.spec.Kubelet, r.spec.KubeProxy, r.spec.HostAliases = asked.Kubeadm, asked.Kubelet, asked.KubeProxy, asked.HostAliases
	}
	r.spec.Env, r.spec.Configs, r.spec.Application = asked.Env, asked.Configs, asked.Application
}

func compareDocument[T any](kind string, has, wants T) []problem {
	var absent T
	if equality.Semantic.DeepEqual(wants, absent) || equality.Semantic.DeepEqual(has, wants) {
		return nil
	}
	return []problem{{kind, "differs from the one that the cluster was made with"}}
}

func addressList(hosts []clusterfile.Host) string {
	addresses := make([]string, len(hosts))
	for i, h := range hosts {
		addresses[i] = h.Address
	}
	slices.Sort(addresses)
	return strings.Join(addresses, ",")
}
