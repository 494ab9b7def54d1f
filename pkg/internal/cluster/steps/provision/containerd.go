package provision

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

func addImageMirror(set *steps.FileSet) {
	set.AddTemplate(state.ContainerdDefaultHosts, templates.ContainerdHosts{MirrorPort: nodeconfig.MirrorPort})
}

func withManagedContainerd(hosts []*session.Host) []*session.Host {
	return lists.Filter(hosts, func(h *session.Host) bool { return h.Desired.CRISocket == "" })
}

// StartContainerd runs the image's containerd on the hosts that have no runtime of their own.
func (b Builder) StartContainerd(hosts []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartContainerd, withManagedContainerd(hosts), templates.ContainerdService, func(h *session.Host, s *steps.Service) {
		s.RestartFiles.AddTemplate("/etc/containerd/config.toml", templates.Containerd{Sandbox: b.Desired.SharedNodeConfig.Sandbox, CanRaiseLimits: h.Observed.Facts.CanRaiseLimits})
		addImageMirror(&s.NoRestartFiles)
	})
}

// inspectRuntime reads the settings of an existing containerd on the socket, for the preflight checks.
func inspectRuntime(ctx context.Context, h *session.Host, socket string) error {
	if socket == "" {
		return nil
	}
	err := session.ReadWithTimeout(ctx, func(ctx context.Context) error {
		found, err := host.InspectContainerd(ctx, h.Conn, socket)
		if found != nil {
			var absentOrManaged bool
			absentOrManaged, err = host.CheckCondition(ctx, h.Conn, `[ ! -e "$1" ] || grep -qF "$2" "$1"`,
				state.ContainerdDefaultHosts, fmt.Sprint("//127.0.0.1:", nodeconfig.MirrorPort))
			// The host has a _default/hosts.toml that yurtadm did not write.
			found.HasCustomDefaultHosts = !absentOrManaged
		}
		h.Observed.Facts.Containerd = found
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: inspect the runtime at %s: %w", h.Address, socket, err)
	}
	return nil
}

// configureMirror adds the image store as a mirror to a host's own containerd, unless that containerd already has a
// default mirror.
func (b Builder) configureMirror(hosts []*session.Host) *steps.Step {
	step := steps.WriteFiles(stepid.ConfigureRegistryMirror.Named("configure image store as registry mirror"), lists.Filter(hosts, func(h *session.Host) bool { return h.Desired.CRISocket != "" }), func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		addImageMirror(&set)
		return &set
	})
	step.Done = func(ctx context.Context, h *session.Host) (bool, error) {
		return host.CheckCondition(ctx, h.Conn, `[ -e "$1" ]`, state.ContainerdDefaultHosts)
	}
	return step
}

// PullImages pulls and pins the images that a host needs to boot, so that the kubelet does not garbage-collect
// them when the disk is full. It unpins those of earlier versions.
func (b Builder) PullImages(hosts []*session.Host) *steps.Step {
	wanted := func(h *session.Host) []string {
		names := []string{b.Desired.SharedNodeConfig.Sandbox} // the pause image
		if h.ControlPlane {
			for _, pod := range state.StaticPods(b.Desired.Image) {
				names = append(names, pod.ByDigest)
			}
		}
		return names
	}
	missing := func(ctx context.Context, h *session.Host) ([]string, error) {
		out, err := host.Output(ctx, h.Conn, ctrImages("check", "--quiet", `labels."`+pinnedLabel+`"==pinned`))
		return lists.Filter(wanted(h), func(name string) bool { return !slices.Contains(strings.Fields(string(out)), name) }), err
	}
	return &steps.Step{
		Name: stepid.PullImages.Named("pull images"), Targets: withManagedContainerd(hosts),
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			names, err := missing(ctx, h)
			return len(names) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			names, err := missing(ctx, h)
			if err != nil {
				return err
			}
			if err := unpinOldImages(ctx, h, wanted(h)); err != nil {
				return err
			}
			hostsDir := state.ContainerdHostsDir
			if h.CurrentRelease().HasHostSettings() { // Only such a release's yurt-node generates the registry configuration.
				hostsDir = release.RegistryConfigDir
			}
			var group errgroup.Group
			for _, name := range names {
				group.Go(func() error {
					return h.Conn.Run(ctx, ctrImages("pull", "--local", "--sync-fs", "--skip-metadata", "--hosts-dir", hostsDir, "--label", pinnedLabel+"=pinned", name))
				})
			}
			return steps.WithUnitLog(ctx, h, "yurt-node", group.Wait())
		},
	}
}
