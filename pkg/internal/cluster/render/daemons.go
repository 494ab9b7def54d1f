package render

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/templates"
)

// ProgramsDaemonKey is the namespace and name of the daemon that upgrades the programs on nodes.
const ProgramsDaemonKey = metav1.NamespaceSystem + "/" + nodeconfig.ProgramsDaemon

// PodNetworkKey is the namespace and name of the pod network's daemon.
const PodNetworkKey = metav1.NamespaceSystem + "/pod-network"

// NoNodeLabel is a node label that no node has. A daemon that exists only in a pool's image selects this label, so it
// runs only where that pool's subset replaces the template.
const NoNodeLabel = "apps.yurtadm.io/nowhere"

// statusReportDropIn is the image's default for nodeStatusReportFrequency. As a drop-in, it would override the user's value.
const statusReportDropIn = state.KubeletDropIns + "/00-status-report.conf"

// RunsNowhere reports whether a daemon's template selects no node.
func RunsNowhere(template *corev1.PodTemplateSpec) bool {
	return template.Spec.NodeSelector[NoNodeLabel] != ""
}

// ImageDaemons is DecodeDaemonResources without the ConfigMaps and Secrets.
func ImageDaemons(img *image.Image, spec *clusterfile.Cluster) ([]daemons.Daemon, error) {
	resources, err := DecodeDaemonResources(img, spec)
	return resources.Daemons, err
}

func decodeDaemons(img *image.Image, spec *clusterfile.Cluster) ([]daemons.Daemon, error) {
	manifests, err := DaemonManifests(img, spec)
	if err != nil {
		return nil, err
	}
	var all []daemons.Daemon
	for _, manifest := range manifests {
		daemon := &apps.UnitedDaemonSet{}
		if err := yaml.UnmarshalStrict([]byte(manifest.YAML), daemon); err != nil {
			return nil, fmt.Errorf("daemon %s of image %s: %w", manifest.Name, img.Name, err)
		}
		if daemon.Spec.Template == nil {
			return nil, fmt.Errorf("daemon %s of image %s has no template", manifest.Name, img.Name)
		}
		all = append(all, daemons.Daemon{UnitedDaemonSet: daemon, BaseTemplate: daemon.Spec.Template})
	}
	return all, nil
}

// daemonsWithPinnedVersions returns the daemons of the cluster image, with the pinned pools' versions already in their
// subsets. A daemon that is recreated therefore never runs the cluster's version in a pinned pool.
func daemonsWithPinnedVersions(desired *state.Desired) (kube.Objects, error) {
	spec := desired.Record.Spec
	all, err := ImageDaemons(desired.Image, spec)
	if err != nil {
		return nil, err
	}
	pinned := lists.Filter(spec.Pools, func(pool clusterfile.Pool) bool { return desired.PinnedImages[pool.Name] != nil })
	for _, sameImage := range lists.Partition(pinned, func(pool clusterfile.Pool) *image.Image { return desired.PinnedImages[pool.Name].Image }) {
		poolDaemons, err := ImageDaemons(desired.PinnedImages[sameImage[0].Name].Image, spec)
		if err != nil {
			return nil, err
		}
		pools := lists.Map(sameImage, func(pool clusterfile.Pool) daemons.Pool { return daemons.Pool{Name: pool.Name, Labels: pool.Labels} })
		for _, poolDaemon := range poolDaemons {
			d := lists.Find(all, func(d *daemons.Daemon) bool { return d.Key() == poolDaemon.Key() })
			if d == nil || daemons.SameTemplate(d.BaseTemplate, poolDaemon.BaseTemplate) {
				continue
			}
			d.AssumePoolListSupport(!HasControllerWithoutPoolLists(desired.Image))
			if err := d.EditPools(pools, func(pool daemons.Pool) error {
				_, err := d.Pin(pool, poolDaemon.BaseTemplate, nil)
				d.MarkAsUpdated(pool) // Otherwise the pin would be taken for a user's patch.
				return err
			}); err != nil {
				return nil, fmt.Errorf("daemon %s: %w", d.Key(), err)
			}
		}
	}
	var objects kube.Objects
	for _, d := range all {
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(d.UnitedDaemonSet)
		if err != nil {
			return nil, err
		}
		delete(fields, "status")
		objects = append(objects, &unstructured.Unstructured{Object: fields})
	}
	return objects, nil
}

// HasControllerWithoutPoolLists reports whether an image installs a daemon controller from before lists of pools and
// PoolRollouts.
func HasControllerWithoutPoolLists(img *image.Image) bool {
	return hasCRD(img, "uniteddaemonsets") && !hasCRD(img, "daemonpoolstatuses")
}

// SupportsPoolApplications reports whether an image installs a daemon controller that has per-pool applications.
func SupportsPoolApplications(img *image.Image) bool { return hasCRD(img, "poolapplications") }

// SupportsNetworkPolicy reports whether an image installs a daemon controller that turns NetworkPolicies into rules
// for the nodes.
func SupportsNetworkPolicy(img *image.Image) bool {
	return manifestsMention(img, nodeconfig.PolicyNamespace)
}

// SupportsLoadBalancer reports whether an image installs a daemon controller that serves Services of type LoadBalancer.
func SupportsLoadBalancer(img *image.Image) bool {
	const clusterRole = "yurt-daemon-controller:service"
	return manifestsMention(img, clusterRole)
}

func hasCRD(img *image.Image, plural string) bool {
	return manifestsMention(img, plural+"."+apps.GroupVersion.Group)
}

func manifestsMention(img *image.Image, name string) bool {
	return slices.ContainsFunc(img.Manifests, func(m image.Manifest) bool { return strings.Contains(m.YAML, name) })
}

// MultiArchRelease returns an image's programs for a role, with the cluster's kubelet configuration and host settings.
func MultiArchRelease(img *image.Image, spec *clusterfile.Cluster, role image.Role) (release.MultiArch, error) {
	settings, err := yaml.Marshal(KubeletConfig(spec))
	if err != nil {
		return release.MultiArch{}, err
	}
	setsReportFrequency := spec.Kubelet != nil && spec.Kubelet.NodeStatusReportFrequency.Duration != 0
	isIncluded := func(file image.File) bool {
		return state.IsProgram(file) && (file.Path != statusReportDropIn || !setsReportFrequency)
	}
	return withHostSettings(release.MultiArch{
		Format: release.Format, Files: state.FilesFor(img, role, isIncluded),
		Settings: []release.ConfigFile{{Path: state.KubeletConfigFile, Text: string(settings)}},
	}, img, spec, role)
}

// programsDaemon returns the daemon that upgrades nodes to an image's programs.
func programsDaemon(img *image.Image, spec *clusterfile.Cluster) (image.Manifest, error) {
	multiArch, err := MultiArchRelease(img, spec, image.Nodes)
	if err != nil {
		return image.Manifest{}, err
	}
	text, err := json.Marshal(multiArch)
	if err != nil {
		return image.Manifest{}, err
	}
	manifest, err := templates.ProgramsDaemon{
		Name: nodeconfig.ProgramsDaemon, Version: img.Kubernetes + "+" + host.Sum(text)[:7], Label: nodeconfig.ManagedProgramsLabel,
		// Offer is the release as JSON, in an environment variable. The kubelet would expand $(NAME) in it.
		Variable: release.EnvVar, Offer: strings.ReplaceAll(string(text), "$", `\u0024`), Dir: release.Dir,
		// Stager is the image of the init container, which downloads the release.
		Stager: state.FindContainer(img, state.YurtNodeImage).PinnedName(), Pause: state.FindContainer(img, state.SandboxImage).PinnedName(),
	}.Render()
	return image.Manifest{Name: nodeconfig.ProgramsDaemon, YAML: string(manifest)}, err
}

// DaemonManifests returns an image's daemons. For an image that contains Kubernetes, it adds the programs daemon.
func DaemonManifests(img *image.Image, spec *clusterfile.Cluster) ([]image.Manifest, error) {
	if img.Kubernetes == "" {
		return img.Daemons, nil
	}
	if err := CheckInstallable(img); err != nil {
		return nil, err
	}
	programs, err := programsDaemon(img, spec)
	return append([]image.Manifest{programs}, img.Daemons...), err
}

// CheckInstallable returns an error if a cluster cannot be created from the image.
func CheckInstallable(img *image.Image) error {
	common := []string{"yurt-node", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet", "konnectivity-agent"}
	for _, need := range []struct {
		role     image.Role
		programs []string
	}{
		{image.Nodes, slices.Concat(common, []string{"yurthub"})},
		{image.ControlPlanes, slices.Concat(common, []string{"kubeadm", "konnectivity-server"})},
	} {
		files := state.FilesFor(img, need.role, state.IsProgram)
		for _, arch := range img.Architectures() {
			for _, name := range need.programs {
				if !slices.ContainsFunc(files[arch], func(file image.File) bool { return file.Path == state.ProgramDir+name }) {
					return fmt.Errorf("image %s is missing %s for %s hosts\nbuild it FROM an edge image", img.Name, state.ProgramDir+name, arch)
				}
			}
		}
	}
	for _, repository := range append(state.StaticPodImages(), state.SandboxImage, state.YurtNodeImage) {
		if state.FindContainer(img, repository) == nil {
			return fmt.Errorf("image %s is missing container image %s\nbuild it FROM an edge image", img.Name, repository)
		}
	}
	return nil
}

// DecodeManifests returns the objects in the manifests, without duplicates.
func DecodeManifests(manifests []image.Manifest) (kube.Objects, error) {
	var all kube.Objects
	seen := map[string]bool{}
	for _, manifest := range manifests {
		objects, err := kube.Decode(manifest.YAML)
		if err != nil {
			return nil, fmt.Errorf("image manifest %s: %w", manifest.Name, err)
		}
		for _, object := range objects {
			// If two images contain the same object, the first one is used.
			if id := object.GroupVersionKind().GroupKind().String() + " " + client.ObjectKeyFromObject(object).String(); !seen[id] {
				seen[id], all = true, append(all, object)
			}
		}
	}
	return all, nil
}
