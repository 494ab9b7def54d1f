package provision

import (
	"context"
	"crypto/rand"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/memory"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/pkg/internal/wipe"
	"github.com/yurtadm/yurtadm/templates"
)

// UploadYurtNode uploads yurt-node, and runs it to create the symbolic links to the host's release. It is the
// only program that is sent over SSH: it downloads all the others.
func (b Builder) UploadYurtNode(hosts []*session.Host) *steps.Step {
	files := &fileCache{from: b.Desired.Blobs, cached: map[v1.Hash][]byte{}}
	program := func(ctx context.Context, h *session.Host) host.File {
		path := h.CurrentRelease().Dir() + nodeconfig.YurtNodePath
		return files.hostFile(ctx, *lists.Find(h.CurrentRelease().FilesInReleaseDir(), func(file *image.File) bool { return file.Path == path }))
	}
	link := func(ctx context.Context, h *session.Host, flags ...string) error {
		cmd, err := steps.WithJSONInput(host.Cmd(append([]string{program(ctx, h).Path, "link"}, flags...)...), h.CurrentRelease())
		if err != nil {
			return err
		}
		return h.Conn.Run(ctx, cmd)
	}
	return &steps.Step{
		Name: stepid.UploadYurtNode.Named("upload yurt-node"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			differing, err := host.DiffFiles(ctx, h.Conn, []host.File{program(ctx, h)})
			return h.Observed.Release != nil && len(differing) == 0 && err == nil && link(ctx, h, "--check") == nil, err
		},
		Do: func(ctx context.Context, h *session.Host) error {
			if h.Observed.Release == nil {
				if err := b.prepareSiteDownloads(ctx, h, program(ctx, h)); err != nil {
					return err
				}
			}
			ui.TaskFromContext(ctx).ExpectBytes(program(ctx, h).Size)
			if err := host.Sync(ctx, h.Conn, program(ctx, h)); err != nil {
				return err
			}
			if h.Observed.Release == nil { // An interrupted run may have begun with another release.
				if err := h.Conn.Run(ctx, host.Cmd("rm", "-f", release.CurrentLink, release.LastGoodLink)); err != nil {
					return err
				}
			}
			return link(ctx, h)
		},
	}
}

// StartYurtNode runs yurt-node.
func (b Builder) StartYurtNode(hosts []*session.Host) *steps.Step {
	return steps.RunService(stepid.StartYurtNode, hosts, templates.YurtNodeService, func(h *session.Host, s *steps.Service) {
		// This file belongs to yurt-node, which writes it too late for its own first start.
		if !h.ControlPlane && h.Observed.Release == nil {
			s.NoRestartFiles.Add(memory.DropInFile(string(templates.YurtNodeService)), 0o644, []byte(memory.DropIn), nil)
		}
	})
}

// InstallPrograms runs yurt-node to download the host's other programs and its plain files from the image store, and to
// apply the settings of its release.
func (b Builder) InstallPrograms(hosts []*session.Host) *steps.Step {
	files := func(h *session.Host) []image.File {
		if h.CurrentRelease().ID() == h.Desired.Release.ID() {
			return slices.Concat(h.Desired.Release.FilesInReleaseDir(), plainFilesOutsideRelease(h))
		}
		return slices.Concat(h.CurrentRelease().FilesInReleaseDir(), h.Desired.Release.FilesInReleaseDir(), plainFilesOutsideRelease(h))
	}
	return &steps.Step{
		Name: stepid.InstallPrograms.Named("install programs"), Targets: hosts,
		Done: func(ctx context.Context, h *session.Host) (bool, error) {
			// On many hosts, yurt-node hashes several times faster than sha256sum.
			check, err := steps.WithJSONInput(host.Cmd(nodeconfig.YurtNodePath, "fetch", "--check"), files(h))
			if err != nil {
				return false, err
			}
			if done, err := host.Succeeds(ctx, h.Conn, check); !done || err != nil || !h.CurrentRelease().HasHostSettings() {
				return done, err
			}
			return host.Succeeds(ctx, h.Conn, host.Cmd(nodeconfig.YurtNodePath, "settings", "--check"))
		},
		Do: func(ctx context.Context, h *session.Host) error {
			fetch, err := steps.WithJSONInput(host.Cmd(nodeconfig.YurtNodePath, "fetch", "--wait", steps.StartTimeout.String()), files(h))
			if err != nil {
				return err
			}
			if err := wipe.RecordPlainFiles(ctx, h.Conn, lists.Map(plainFilesOutsideRelease(h), func(file image.File) string { return file.Path })); err != nil {
				return err
			}
			if err := h.Conn.Run(ctx, fetch); err != nil || !h.CurrentRelease().HasHostSettings() {
				return steps.WithUnitLog(ctx, h, "yurt-node", err)
			}
			return h.Conn.Run(ctx, host.Cmd(nodeconfig.YurtNodePath, "settings"))
		},
	}
}

// plainFilesOutsideRelease returns the plain files that are installed separately from the host's release. It returns
// none for a node whose release includes them, because that node gets new ones in its pool's rollout.
func plainFilesOutsideRelease(h *session.Host) []image.File {
	// The error is ignored, because yurt-node reports invalid settings.
	if settings, _ := h.CurrentRelease().HostSettings(); settings.PlainFiles {
		return nil
	}
	return h.Desired.Files
}

// EnableReleaseSwitchUnits installs the units that switch a host to a new release, and roll back automatically if it fails.
func (b Builder) EnableReleaseSwitchUnits(hosts []*session.Host) *steps.Step {
	const watcher = string(templates.SwitchPath) // a systemd path unit, which starts SwitchService
	var set steps.FileSet
	for _, unit := range []templates.UnitName{templates.SwitchService, templates.SwitchPath} {
		set.AddTemplate(steps.UnitDir+string(unit), templates.Unit{File: unit})
	}
	return steps.ThenRun(steps.WriteFiles(stepid.EnableYurtSwitch.Named("enable yurt-switch for upgrades"), hosts, func(*session.Host) *steps.FileSet { return &set }),
		func(*session.Host) host.Command {
			return host.Script(`systemctl -q is-enabled "$1" && systemctl -q is-active "$1"`, watcher)
		},
		func(*session.Host) host.Command {
			return host.Script(steps.EnableUnitScript+`systemctl restart "$1"`, watcher)
		})
}

// SwitchPrograms switches control planes to the desired release, as the daemon "programs" does for nodes.
func (b Builder) SwitchPrograms(controlPlanes []*session.Host) *steps.Step {
	return &steps.Step{
		Name: stepid.UpgradePrograms.Named("upgrade programs"), Targets: controlPlanes,
		Done: func(_ context.Context, h *session.Host) (bool, error) {
			return h.CurrentRelease().ID() == h.Desired.Release.ID(), nil
		},
		Do: func(ctx context.Context, h *session.Host) error {
			multiArch := release.MultiArch{Format: release.Format, Files: map[string][]image.File{h.Observed.Facts.Arch: h.Desired.Release.Files}, Settings: h.Desired.Release.Settings}
			// "yurt-node stage" downloads the release, requests the switch, and waits for its result.
			stage, err := steps.WithJSONInput(host.Cmd(nodeconfig.YurtNodePath, "stage", "--attempt", rand.Text()), multiArch)
			if err == nil {
				err = h.Conn.Run(ctx, stage)
			}
			if err == nil {
				h.Observed.Release = &h.Desired.Release
			}
			return err
		},
	}
}
