package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// hostFile returns a file of an image that is unpacked as it is sent.
func hostFile(ctx context.Context, blobs image.Blobs, file image.File) host.File {
	return host.File{
		Path: file.Path, Mode: file.Mode, Size: file.Size, SHA256: file.Digest.Hex,
		Open: func() (io.ReadCloser, error) {
			r, w := io.Pipe()
			go func() { w.CloseWithError(file.Unpack(ctx, w, blobs)) }()
			return r, nil
		},
	}
}

// withJSON gives a command a value as its input.
func withJSON[T any](cmd host.Command, value T) (host.Command, error) {
	data, err := json.Marshal(value)
	cmd.Stdin = bytes.NewReader(data)
	return cmd, err
}

// running is the release that a host is to run now. One that has another moves by switchPrograms.
func (m *machine) running() release.Release {
	if m.installed != nil {
		return *m.installed
	}
	return m.release
}

func (r *run) describeHost(on []*machine) *step {
	return writeFiles("write the host's settings", on, func(m *machine) *fileSet {
		var set fileSet
		config := nodeconfig.Config{
			APIVersion: nodeconfig.APIVersion, Kind: nodeconfig.Kind, Name: m.name(), Address: m.ip,
			ControlPlanes: r.shared.ControlPlanes, ServeStore: m.ControlPlane, Edge: m.edge, CRISocket: m.criSocket,
		}
		if m.ControlPlane {
			config.ControlPlanes = r.record.endpoints()
		} else if config.Forwarded = m.forwarded != nil; config.Forwarded {
			config.ControlPlanes = m.forwarded
		} else if m.own != nil && m.cert != nil && slices.ContainsFunc(m.own.ControlPlanes, r.shared.leadsIn) {
			config.ControlPlanes = m.own.ControlPlanes // yurt-node keeps them current.
		}
		addYAML(&set, nodeconfig.File, config)
		set.add(nodeconfig.CACert, 0o644, r.caCert, nil)
		if m.keepPlugins {
			set.text(nodeconfig.KeepPluginsFile)
		}
		return &set
	})
}

// sendYurtNode brings the one program that yurtadm carries itself, and has it link the host's paths
// to its release. It fetches all the others.
func (r *run) sendYurtNode(on []*machine) *step {
	files := &keptFiles{from: r.blobs, kept: map[v1.Hash][]byte{}}
	program := func(ctx context.Context, m *machine) host.File {
		path := m.running().Folder() + nodeconfig.Program
		return files.hostFile(ctx, *find(m.running().Shelved(), func(file *image.File) bool { return file.Path == path }))
	}
	link := func(ctx context.Context, m *machine, flags ...string) error {
		cmd, err := withJSON(host.Cmd(append([]string{program(ctx, m).Path, "link"}, flags...)...), m.running())
		if err != nil {
			return err
		}
		return m.conn.Run(ctx, cmd)
	}
	return &step{
		Name: "send yurt-node", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			differing, err := host.Differing(ctx, m.conn, []host.File{program(ctx, m)})
			return m.installed != nil && len(differing) == 0 && err == nil && link(ctx, m, "--check") == nil, err
		},
		Do: func(ctx context.Context, m *machine) error {
			ui.TaskOf(ctx).ExpectBytes(program(ctx, m).Size)
			if err := host.Sync(ctx, m.conn, program(ctx, m)); err != nil {
				return err
			}
			if m.installed == nil { // An interrupted run may have begun with another release.
				if err := m.conn.Run(ctx, host.Cmd("rm", "-f", release.Current, release.Good)); err != nil {
					return err
				}
			}
			return link(ctx, m)
		},
	}
}

func (r *run) startYurtNode(on []*machine) *step { return runService(on, "yurt-node", nil) }

func (r *run) installPrograms(on []*machine) *step {
	files := func(m *machine) []image.File {
		if m.running().ID() == m.release.ID() {
			return slices.Concat(m.release.Shelved(), m.plainFiles)
		}
		return slices.Concat(m.running().Shelved(), m.release.Shelved(), m.plainFiles)
	}
	return &step{
		Name: "install programs", On: on,
		Done: func(ctx context.Context, m *machine) (bool, error) {
			// Go hashes several times as fast as the sha256sum of many hosts.
			check, err := withJSON(host.Cmd(nodeconfig.Program, "fetch", "--check"), files(m))
			if err != nil {
				return false, err
			}
			return host.Succeeds(ctx, m.conn, check)
		},
		Do: func(ctx context.Context, m *machine) error {
			fetch, err := withJSON(host.Cmd(nodeconfig.Program, "fetch", "--wait", startLimit.String()), files(m))
			if err != nil {
				return err
			}
			return withLog(ctx, m, "yurt-node", m.conn.Run(ctx, fetch))
		},
	}
}

// armSwitch installs the units by which a host tries new programs, and goes back on its own.
func (r *run) armSwitch(on []*machine) *step {
	const watcher = "yurt-switch.path"
	var set fileSet
	for _, unit := range []string{"yurt-switch.service", watcher} {
		addTemplate(&set, unitDir+unit, unit, struct{}{})
	}
	return thenRun(writeFiles("prepare for upgrades", on, func(*machine) *fileSet { return &set }),
		func(*machine) host.Command {
			return host.Script(`systemctl -q is-enabled "$1" && systemctl -q is-active "$1"`, watcher)
		},
		func(*machine) host.Command { return host.Script(enableUnit+`systemctl restart "$1"`, watcher) })
}

// switchPrograms moves control planes to their release, as the daemon "programs" does for nodes.
func (r *run) switchPrograms(planes []*machine) *step {
	return &step{
		Name: "switch programs", On: planes,
		Done: func(_ context.Context, m *machine) (bool, error) { return m.running().ID() == m.release.ID(), nil },
		Do: func(ctx context.Context, m *machine) error {
			offer := release.Offer{Format: release.Format, Files: map[string][]image.File{m.facts.Arch: m.release.Files}, Settings: m.release.Settings}
			stage, err := withJSON(host.Cmd(nodeconfig.Program, "stage", "--attempt", rand.Text()), offer)
			if err == nil {
				err = m.conn.Run(ctx, stage)
			}
			if err == nil {
				m.installed = &m.release
			}
			return err
		},
	}
}
