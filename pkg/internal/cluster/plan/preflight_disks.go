package plan

import (
	"fmt"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// checkDisks adds up what the folders on each disk need.
func checkDisks(h *state.Host, found *findings) {
	type demand struct {
		host.Disk
		paths         []string
		need, reserve int64
	}
	var demands []demand
	for _, f := range state.Folders() {
		disk, known := h.Has.Facts.Disks[f.Path]
		need := f.Node
		if h.ControlPlane {
			need = f.ControlPlane
		}
		if !known || need == 0 && !f.Watched {
			continue
		}
		if disk.ReadOnly {
			found.add(f.Path+" is on a read-only file system", "mount a disk there that can be written")
		} else if disk.NoExec && f.Path == release.Dir {
			found.add(f.Path+", where programs go, is on a file system with noexec", "mount it without that option")
		}
		d := lists.Find(demands, func(d *demand) bool { return d.Device == disk.Device })
		if d == nil {
			demands = append(demands, demand{Disk: disk})
			d = &demands[len(demands)-1]
		}
		if d.paths, d.need = append(d.paths, f.Path), d.need+need; f.Watched {
			d.reserve = disk.Size * state.DiskReserve / 100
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
		found.addIgnorable("Disk", cause, "make room, or mount another disk at one of those folders")
	}
}
