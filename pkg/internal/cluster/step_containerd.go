package cluster

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	registry     = "registry.k8s.io"
	sandboxImage = registry + "/pause"
	etcdImage    = registry + "/etcd"
	hostsDir     = "/etc/containerd/certs.d"
	criSocket    = "unix:///run/containerd/containerd.sock"
)

// staticPodImages are the repositories without which a control plane cannot start.
func staticPodImages() []string {
	return []string{etcdImage, registry + "/kube-apiserver", registry + "/kube-controller-manager", registry + "/kube-scheduler"}
}

func findContainer(img *image.Image, repository string) *image.Container {
	return find(img.Containers, func(c *image.Container) bool { return strings.HasPrefix(c.Name, repository+":") })
}

// containerName returns the name and tag under which the image holds a repository, or "".
func containerName(img *image.Image, repository string) string {
	if found := findContainer(img, repository); found != nil {
		return found.Name
	}
	return ""
}

const mirrorFile = hostsDir + "/_default/hosts.toml"

func addMirror(set *fileSet) {
	addTemplate(set, mirrorFile, "hosts.toml", struct{ MirrorPort int }{nodeconfig.MirrorPort})
}

func withOurRuntime(machines []*machine) []*machine {
	return filter(machines, func(m *machine) bool { return m.criSocket == "" })
}

func (r *run) startContainerd(on []*machine) *step {
	return runService(withOurRuntime(on), "containerd", func(m *machine, s *service) {
		addTemplate(&s.settings, "/etc/containerd/config.toml", "containerd.toml", struct {
			Sandbox        string
			CanRaiseLimits bool
		}{r.shared.Sandbox, m.facts.CanRaiseLimits})
		addMirror(&s.followed)
	})
}

// offerMirror tells a host's own containerd of the image store, unless it has a default mirror.
func (r *run) offerMirror(on []*machine) *step {
	s := writeFiles("point the host's runtime at the image store", filter(on, func(m *machine) bool { return m.criSocket != "" }), func(*machine) *fileSet {
		var set fileSet
		addMirror(&set)
		return &set
	})
	s.Done = func(ctx context.Context, m *machine) (bool, error) {
		return host.Holds(ctx, m.conn, `[ -e "$1" ]`, mirrorFile)
	}
	return s
}

// pullImages pins the images that a host needs to boot, so that the kubelet does not collect them when the disk fills.
func (r *run) pullImages(on []*machine) *step {
	const pinned = "io.cri-containerd.pinned"
	ctr := func(args ...string) host.Command {
		return host.Cmd(append([]string{programDir + "ctr", "--namespace", "k8s.io", "images"}, args...)...)
	}
	missing := func(ctx context.Context, m *machine) ([]string, error) {
		out, err := host.Output(ctx, m.conn, ctr("check", "--quiet", `labels."`+pinned+`"==pinned`))
		names := []string{r.shared.Sandbox}
		if m.ControlPlane {
			for _, repository := range staticPodImages() {
				names = append(names, containerName(r.image, repository))
			}
		}
		return filter(names, func(name string) bool { return !slices.Contains(strings.Fields(string(out)), name) }), err
	}
	return &step{
		Name: "unpack images", On: withOurRuntime(on),
		Done: func(ctx context.Context, m *machine) (bool, error) {
			names, err := missing(ctx, m)
			return len(names) == 0, err
		},
		Do: func(ctx context.Context, m *machine) error {
			names, err := missing(ctx, m)
			if err != nil {
				return err
			}
			var group errgroup.Group
			for _, name := range names {
				group.Go(func() error {
					return m.conn.Run(ctx, ctr("pull", "--local", "--sync-fs", "--skip-metadata", "--hosts-dir", hostsDir, "--label", pinned+"=pinned", name))
				})
			}
			return withLog(ctx, m, "yurt-node", group.Wait())
		},
	}
}
