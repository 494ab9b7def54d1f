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

// bootImages are the repositories without which a host cannot start, with or without a network.
func bootImages(controlPlane bool) []string {
	if !controlPlane {
		return []string{sandboxImage}
	}
	return []string{sandboxImage, etcdImage, registry + "/kube-apiserver", registry + "/kube-controller-manager", registry + "/kube-scheduler"}
}

// containerName returns the name and tag under which the image holds a repository, or "".
func containerName(img *image.Image, repository string) string {
	if found := find(img.Containers, func(c *image.Container) bool { return strings.HasPrefix(c.Name, repository+":") }); found != nil {
		return found.Name
	}
	return ""
}

func (r *run) startContainerd(on []*machine) *step {
	return runService(on, "containerd", func(_ context.Context, m *machine, s *service) {
		s.program = r.program(m, "containerd").Digest.Hex
		addTemplate(&s.settings, "/etc/containerd/config.toml", "containerd.toml", struct {
			Sandbox        string
			CanRaiseLimits bool
		}{containerName(r.image, sandboxImage), m.facts.CanRaiseLimits})
		addTemplate(&s.followed, hostsDir+"/_default/hosts.toml", "hosts.toml", struct{ MirrorPort int }{nodeconfig.MirrorPort})
	})
}

// pullImages pins the boot images, so that the kubelet does not collect them when the disk fills.
func (r *run) pullImages(on []*machine) *step {
	const pinned = "io.cri-containerd.pinned"
	ctr := func(args ...string) host.Command {
		return host.Cmd(append([]string{programDir + "ctr", "--namespace", "k8s.io", "images"}, args...)...)
	}
	missing := func(ctx context.Context, m *machine) ([]string, error) {
		out, err := host.Output(ctx, m.conn, ctr("check", "--quiet", `labels."`+pinned+`"==pinned`))
		var names []string
		for _, repository := range bootImages(m.ControlPlane) {
			if name := containerName(r.image, repository); !slices.Contains(strings.Fields(string(out)), name) {
				names = append(names, name)
			}
		}
		return names, err
	}
	return &step{
		Name: "unpack images", On: on,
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
