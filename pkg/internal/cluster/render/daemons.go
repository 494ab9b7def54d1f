package render

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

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

// ProgramsKey is the namespace and name of the daemon that moves nodes' programs.
const ProgramsKey = metav1.NamespaceSystem + "/" + nodeconfig.ProgramsDaemon

// Nowhere is a node label that no node has. A daemon that only a pool's image brings selects it,
// and that pool's subset replaces the template.
const Nowhere = "apps.yurtadm.io/nowhere"

// ImageDaemons returns the daemons of ShipmentOf.
func ImageDaemons(img *image.Image, spec *clusterfile.Cluster) ([]daemons.Daemon, error) {
	shipment, err := ShipmentOf(img, spec)
	return shipment.Daemons, err
}

func decodeDaemons(img *image.Image, spec *clusterfile.Cluster) ([]daemons.Daemon, error) {
	manifests, err := DaemonsOf(img, spec)
	if err != nil {
		return nil, err
	}
	var all []daemons.Daemon
	for _, manifest := range manifests {
		daemon := &apps.UnitedDaemonSet{}
		if err := yaml.UnmarshalStrict([]byte(manifest.YAML), daemon); err != nil {
			return nil, fmt.Errorf("daemon %s of the image %s: %w", manifest.Name, img.Name, err)
		}
		if daemon.Spec.Template == nil {
			return nil, fmt.Errorf("daemon %s of the image %s has no template", manifest.Name, img.Name)
		}
		all = append(all, daemons.Daemon{UnitedDaemonSet: daemon, Base: daemon.Spec.Template})
	}
	return all, nil
}

// pinnedDaemons returns the daemons of the cluster's image with the pools' images already in their
// subsets, so that one which is created again never runs the cluster's version in a pinned pool.
func pinnedDaemons(desired *state.Desired) (kube.Objects, error) {
	spec := desired.Record.Spec
	all, err := ImageDaemons(desired.Image, spec)
	if err != nil {
		return nil, err
	}
	offers := map[*image.Image][]daemons.Daemon{}
	for _, listed := range spec.Pools {
		own := desired.Pinned[listed.Name]
		if own == nil {
			continue
		}
		if offers[own.Image] == nil {
			if offers[own.Image], err = ImageDaemons(own.Image, spec); err != nil {
				return nil, err
			}
		}
		pool := daemons.Pool{Name: listed.Name, Labels: listed.Labels}
		for _, offered := range offers[own.Image] {
			d := lists.Find(all, func(d *daemons.Daemon) bool { return d.Key() == offered.Key() })
			if d == nil || daemons.SameTemplate(d.Base, offered.Base) {
				continue
			}
			if _, err := d.Pin(pool, offered.Base, nil); err != nil {
				return nil, err
			}
			d.SetLastMove(pool, daemons.Move{At: time.Unix(0, 0)})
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

// OfferOf returns the programs that an image holds for a role, with the cluster's kubelet settings.
func OfferOf(img *image.Image, spec *clusterfile.Cluster, role image.Role) (release.Offer, error) {
	settings, err := yaml.Marshal(KubeletConfig(spec))
	return release.Offer{
		Format: release.Format, Files: state.FilesFor(img, role, state.IsProgram),
		Settings: []release.Setting{{Path: state.KubeletConfigFile, Text: string(settings)}},
	}, err
}

// programsDaemon returns the daemon that moves nodes to an image's programs.
func programsDaemon(img *image.Image, spec *clusterfile.Cluster) (image.Manifest, error) {
	offer, err := OfferOf(img, spec, image.Nodes)
	if err != nil {
		return image.Manifest{}, err
	}
	text, err := json.Marshal(offer)
	if err != nil {
		return image.Manifest{}, err
	}
	manifest, err := templates.ProgramsDaemon{
		Name: nodeconfig.ProgramsDaemon, Version: img.Kubernetes + "+" + host.Sum(text)[:7], Label: nodeconfig.ProgramsLabel,
		// The kubelet would expand $(NAME) in a variable.
		Variable: release.Variable, Offer: strings.ReplaceAll(string(text), "$", `\u0024`), Dir: release.Dir,
		Stager: state.FindContainer(img, state.YurtNodeImage).Pinned(), Pause: state.FindContainer(img, state.SandboxImage).Pinned(),
	}.Render()
	return image.Manifest{Name: nodeconfig.ProgramsDaemon, YAML: string(manifest)}, err
}

// DaemonsOf returns an image's daemons and, if it holds Kubernetes, the one for its programs.
func DaemonsOf(img *image.Image, spec *clusterfile.Cluster) ([]image.Manifest, error) {
	if img.Kubernetes == "" {
		return img.Daemons, nil
	}
	if err := CheckInstallable(img); err != nil {
		return nil, err
	}
	programs, err := programsDaemon(img, spec)
	return append([]image.Manifest{programs}, img.Daemons...), err
}

// CheckInstallable refuses an image from which no cluster can be made.
func CheckInstallable(img *image.Image) error {
	both := []string{"yurt-node", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet", "konnectivity-agent"}
	for _, need := range []struct {
		role     image.Role
		programs []string
	}{
		{image.Nodes, slices.Concat(both, []string{"yurthub"})},
		{image.ControlPlanes, slices.Concat(both, []string{"kubeadm", "konnectivity-server"})},
	} {
		has := state.FilesFor(img, need.role, state.IsProgram)
		for _, arch := range img.Architectures() {
			for _, name := range need.programs {
				if !slices.ContainsFunc(has[arch], func(file image.File) bool { return file.Path == state.ProgramDir+name }) {
					return fmt.Errorf("the image %s has no %s for %s hosts\nbuild it FROM an edge image", img.Name, state.ProgramDir+name, arch)
				}
			}
		}
	}
	for _, repository := range append(state.StaticPodImages(), state.SandboxImage, state.YurtNodeImage) {
		if state.FindContainer(img, repository) == nil {
			return fmt.Errorf("the image %s has no container image %s\nbuild it FROM an edge image", img.Name, repository)
		}
	}
	return nil
}

// DecodeManifests returns the objects of some manifests, each once.
func DecodeManifests(manifests []image.Manifest) (kube.Objects, error) {
	var all kube.Objects
	seen := map[string]bool{}
	for _, manifest := range manifests {
		objects, err := kube.Decode(manifest.YAML)
		if err != nil {
			return nil, fmt.Errorf("the image's manifest %s: %w", manifest.Name, err)
		}
		for _, object := range objects {
			// Of two images that hold one object, the first wins.
			if id := object.GroupVersionKind().GroupKind().String() + " " + client.ObjectKeyFromObject(object).String(); !seen[id] {
				seen[id], all = true, append(all, object)
			}
		}
	}
	return all, nil
}
