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
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

func addMirror(set *steps.FileSet) {
	set.AddTemplate(state.ContainerdDefaultHosts, templates.ContainerdHosts{MirrorPort: nodeconfig.MirrorPort})
}

func withOurRuntime(machines []*session.Host) []*session.Host {
	return lists.Filter(machines, func(h *session.Host) bool { return h.Want.CRISocket == "" })
}

// StartContainerd runs the image's containerd on the hosts that have no runtime of their own.
func (b Builder) StartContainerd(on []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartContainerd, withOurRuntime(on), templates.ContainerdService, func(h *session.Host, s *steps.Service) {
		s.Settings.AddTemplate("/etc/containerd/config.toml", templates.Containerd{Sandbox: b.Desired.Shared.Sandbox, CanRaiseLimits: h.Has.Facts.CanRaiseLimits})
		addMirror(&s.Followed)
	})
}

// inspectRuntime gives preflight the settings of a containerd that listens on the socket.
func inspectRuntime(ctx context.Context, h *session.Host, socket string) error {
	if socket == "" {
		return nil
	}
	err := session.ReadWithTimeout(ctx, func(ctx context.Context) error {
		found, err := host.InspectContainerd(ctx, h.Conn, socket)
		if found != nil {
			var absentOrOurs bool
			absentOrOurs, err = host.Holds(ctx, h.Conn, `[ ! -e "$1" ] || grep -qF "$2" "$1"`,
				state.ContainerdDefaultHosts, fmt.Sprint("//127.0.0.1:", nodeconfig.MirrorPort))
			found.OwnDefaultHosts = !absentOrOurs
		}
		h.Has.Facts.Containerd = found
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: inspect the runtime at %s: %w", h.Address, socket, err)
	}
	return nil
}

// offerMirror tells a host's own containerd of the image store, unless it has a default mirror.
func (b Builder) offerMirror(on []*session.Host) *steps.Step {
	step := steps.WriteFiles(stepid.ConfigureRegistryMirror.Named("configure image store as registry mirror"), lists.Filter(on, func(h *session.Host) bool { return h.Want.CRISocket != "" }), func(*session.Host) *steps.FileSet {
		var set steps.FileSet
		addMirror(&set)
		return &set
	})
	step.Done = func(ctx context.Context, h *session.Host) (bool, error) {
		return host.Holds(ctx, h.Conn, `[ -e "$1" ]`, state.ContainerdDefaultHosts)
	}
	return step
}

// PullImages pins the images that a host needs to boot, so that the kubelet does not collect them when the disk fills.
func (b Builder) PullImages(on []*session.Host) *steps.Step {
	const pinned = "io.cri-containerd.pinned"
	ctr := func(args ...string) host.Command {
		return host.Cmd(append([]string{state.ProgramDir + "ctr", "--namespace", "k8s.io", "images"}, args...)...)
	}
	missing := func(ctx context.Context, h *session.Host) ([]string, error) {
		out, err := host.Output(ctx, h.Conn, ctr("check", "--quiet", `labels."`+pinned+`"==pinned`))
		names := []string{b.Desired.Shared.Sandbox}
		if h.ControlPlane {
			for _, pod := range state.StaticPods(b.Desired.Image) {
				names = append(names, pod.ByDigest)
			}
		}
		return lists.Filter(names, func(name string) bool { return !slices.Contains(strings.Fields(string(out)), name) }), err
	}
	return &steps.Step{
		Name: stepid.PullImages.Named("pull images"), On: withOurRuntime(on),
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			names, err := missing(ctx, h)
			return len(names) == 0, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			names, err := missing(ctx, h)
			if err != nil {
				return err
			}
			var group errgroup.Group
			for _, name := range names {
				group.Go(func() error {
					return h.Conn.Run(ctx, ctr("pull", "--local", "--sync-fs", "--skip-metadata", "--hosts-dir", state.ContainerdHostsDir, "--label", pinned+"=pinned", name))
				})
			}
			return steps.WithLog(ctx, h, "yurt-node", group.Wait())
		},
	}
}
