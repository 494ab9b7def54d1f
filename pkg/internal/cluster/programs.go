package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

const (
	programDir    = "/usr/local/bin/"
	yurtNodeImage = "yurtadm.local/yurt-node"
	programsKey   = metav1.NamespaceSystem + "/" + nodeconfig.ProgramsDaemon
)

// isProgram reports whether a file of an image is part of a host's release. The others are plain
// files, since a link would dangle in a container that mounts its folder.
func isProgram(file image.File) bool {
	return slices.Contains([]string{path.Clean(programDir), kubeletDropIns, "/etc/containerd/conf.d"}, path.Dir(file.Path))
}

// filesFor returns, by CPU, the files that a role needs and that keep accepts.
func filesFor(img *image.Image, role image.Role, keep func(image.File) bool) map[string][]image.File {
	byArch := map[string][]image.File{}
	for arch, files := range img.Files {
		for _, file := range files {
			if (file.Role == image.AllHosts || file.Role == role) && keep(file) {
				file.Module = ""
				byArch[arch] = append(byArch[arch], file)
			}
		}
	}
	return byArch
}

func plainFiles(img *image.Image, role image.Role) map[string][]image.File {
	return filesFor(img, role, func(file image.File) bool { return !isProgram(file) })
}

// offerOf returns the programs that an image holds for a role, with the cluster's kubelet settings.
func offerOf(img *image.Image, spec *clusterfile.Cluster, role image.Role) (release.Offer, error) {
	settings, err := yaml.Marshal(kubeletConfig(spec))
	return release.Offer{
		Format: release.Format, Files: filesFor(img, role, isProgram),
		Settings: []release.Setting{{Path: kubeletConfigFile, Text: string(settings)}},
	}, err
}

// programsDaemon returns the daemon that moves nodes to an image's programs.
func programsDaemon(img *image.Image, spec *clusterfile.Cluster) (image.Manifest, error) {
	offer, err := offerOf(img, spec, image.Nodes)
	if err != nil {
		return image.Manifest{}, err
	}
	text, err := json.Marshal(offer)
	if err != nil {
		return image.Manifest{}, err
	}
	manifest, err := render("programs.yaml", struct{ Name, Version, Label, Variable, Offer, Dir, Stager, Pause string }{
		Name: nodeconfig.ProgramsDaemon, Version: img.Kubernetes + "+" + host.Sum(text)[:7], Label: nodeconfig.ProgramsLabel,
		// The kubelet would expand $(NAME) in a variable.
		Variable: release.Variable, Offer: strings.ReplaceAll(string(text), "$", `\u0024`), Dir: release.Dir,
		Stager: findContainer(img, yurtNodeImage).Pinned(), Pause: findContainer(img, sandboxImage).Pinned(),
	})
	return image.Manifest{Name: nodeconfig.ProgramsDaemon, YAML: string(manifest)}, err
}

// daemonsOf returns an image's daemons and, if it holds Kubernetes, the one for its programs.
func daemonsOf(img *image.Image, spec *clusterfile.Cluster) ([]image.Manifest, error) {
	if img.Kubernetes == "" {
		return img.Daemons, nil
	}
	if err := checkInstallable(img); err != nil {
		return nil, err
	}
	programs, err := programsDaemon(img, spec)
	return append([]image.Manifest{programs}, img.Daemons...), err
}

// poolOffer returns the programs that have last proved themselves in a pool. A node that joins in
// mid-rollout starts on those, and moves with the others.
func (c *Cluster) poolOffer(ctx context.Context, pool daemons.Pool) (release.Offer, error) {
	d := daemons.Daemon{UnitedDaemonSet: &apps.UnitedDaemonSet{ObjectMeta: systemObject(nodeconfig.ProgramsDaemon)}}
	if err := d.Refresh(ctx, c.api); err != nil {
		return release.Offer{}, err
	}
	template, err := d.Template(pool)
	if status := d.Progress(pool); status != nil && status.StableRevision != "" {
		var stable appsv1.ControllerRevision
		if err = c.api.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: d.Name + "-" + status.StableRevision}, &stable); err == nil {
			template, err = apps.RevisionTemplate(&stable)
		}
	}
	if err != nil {
		return release.Offer{}, err
	}
	for _, container := range template.Spec.InitContainers {
		if variable := find(container.Env, func(v *corev1.EnvVar) bool { return v.Name == release.Variable }); variable != nil {
			return release.Parse[release.Offer]([]byte(variable.Value))
		}
	}
	return release.Offer{}, errors.New("the daemon " + programsKey + " names no programs\nmend it with yurtadm upgrade --pool " + pool.Name + " --unpin")
}

// offer settles which programs a machine is to have. A node whose kubelet has been set up keeps its
// own: from then on they are the controller's to change.
func (m *machine) offer(offer release.Offer) {
	m.offered = slices.Sorted(maps.Keys(offer.Files))
	if m.release = offer.For(m.facts.Arch); m.installed != nil && !m.ControlPlane {
		m.release = *m.installed
	}
}

// checkInstallable refuses an image from which no cluster can be made.
func checkInstallable(img *image.Image) error {
	both := []string{"yurt-node", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet", "konnectivity-agent"}
	for _, need := range []struct {
		role     image.Role
		programs []string
	}{
		{image.Nodes, slices.Concat(both, []string{"yurthub"})},
		{image.ControlPlanes, slices.Concat(both, []string{"kubeadm", "konnectivity-server"})},
	} {
		has := filesFor(img, need.role, isProgram)
		for _, arch := range img.Architectures() {
			for _, name := range need.programs {
				if !slices.ContainsFunc(has[arch], func(file image.File) bool { return file.Path == programDir+name }) {
					return fmt.Errorf("the image %s has no %s for %s hosts\nbuild it FROM an edge image", img.Name, programDir+name, arch)
				}
			}
		}
	}
	for _, repository := range append(staticPodImages(), sandboxImage, yurtNodeImage) {
		if findContainer(img, repository) == nil {
			return fmt.Errorf("the image %s has no container image %s\nbuild it FROM an edge image", img.Name, repository)
		}
	}
	return nil
}
