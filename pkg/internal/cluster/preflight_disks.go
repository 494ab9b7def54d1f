package cluster

import (
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// diskReserve is the share of its disks, in percent, that the kubelet keeps free by evicting pods.
// Its own 15 would do that just as it begins to collect images, and waste much of a large disk.
const diskReserve = 5

// folder is a place that fills up, and may be on a disk of its own.
type folder struct {
	path string
	// node and plane are the bytes that such a host needs there.
	node, plane int64
	// watched says that the kubelet keeps diskReserve free there.
	watched bool
}

func folders() []folder {
	const mib = 1 << 20
	return []folder{
		{path: release.Dir, node: 512 * mib, plane: 768 * mib},
		{path: "/var/lib/containerd", node: 512 * mib, plane: 1024 * mib, watched: true},
		{path: "/var/lib/kubelet", watched: true},
		{path: "/var/lib/yurtadm", plane: 768 * mib},
		{path: "/var/lib/etcd", plane: 512 * mib},
	}
}

// checkDisks adds up what the folders on each disk need.
func checkDisks(m *machine, found *findings) {
	type demand struct {
		host.Disk
		paths         []string
		need, reserve int64
	}
	var demands []demand
	for _, f := range folders() {
		disk, known := m.facts.Disks[f.path]
		need := f.node
		if m.ControlPlane {
			need = f.plane
		}
		if !known || need == 0 && !f.watched {
			continue
		}
		if disk.ReadOnly {
			found.add(f.path+" is on a read-only file system", "mount a disk there that can be written")
		} else if disk.NoExec && f.path == release.Dir {
			found.add(f.path+", where programs go, is on a file system with noexec", "mount it without that option")
		}
		d := find(demands, func(d *demand) bool { return d.Device == disk.Device })
		if d == nil {
			demands = append(demands, demand{Disk: disk})
			d = &demands[len(demands)-1]
		}
		if d.paths, d.need = append(d.paths, f.path), d.need+need; f.watched {
			d.reserve = disk.Size * diskReserve / 100
		}
	}
	for _, d := range demands {
		if d.Free >= d.need+d.reserve {
			continue
		}
		cause := fmt.Sprintf("has %s free for %s, and needs %s", ui.Bytes(d.Free), strings.Join(d.paths, ", "), ui.Bytes(d.need))
		if d.reserve > 0 {
			cause += fmt.Sprintf(" beyond the %s that the kubelet keeps free", ui.Bytes(d.reserve))
		}
		found.doubt("Disk", cause, "make room, or mount another disk at one of those folders")
	}
}
