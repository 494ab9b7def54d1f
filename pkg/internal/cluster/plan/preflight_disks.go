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

// checkDisks checks that each disk has enough free space for all required directories on it.
func checkDisks(h *state.Host, found *findings) {
	type requirement struct {
		host.Disk
		paths         []string
		need, reserve int64
	}
	var requirements []requirement
	for _, dir := range state.RequiredDirs() {
		disk, known := h.Observed.Facts.Disks[dir.Path]
		// dir.Node and dir.ControlPlane are the bytes that a host with that role needs in the directory.
		need := dir.Node
		if h.ControlPlane {
			need = dir.ControlPlane
		}
		if !known || need == 0 && !dir.HasEvictionThreshold {
			continue
		}
		if disk.ReadOnly {
			found.add(dir.Path+" is on a read-only file system", "mount a writable file system there")
		} else if disk.NoExec && dir.Path == release.Dir {
			found.add(dir.Path+", where programs are installed, is on a file system mounted with noexec", "mount it without that option")
		}
		d := lists.Find(requirements, func(d *requirement) bool { return d.Device == disk.Device })
		if d == nil {
			requirements = append(requirements, requirement{Disk: disk})
			d = &requirements[len(requirements)-1]
		}
		if d.paths, d.need = append(d.paths, dir.Path), d.need+need; dir.HasEvictionThreshold {
			d.reserve = disk.Size * state.DiskReservePercent / 100
		}
	}
	for _, d := range requirements {
		if d.Free >= d.need+d.reserve {
			continue
		}
		cause := fmt.Sprintf("has %s free for %s, but needs %s", ui.Bytes(d.Free), strings.Join(d.paths, ", "), ui.Bytes(d.need))
		if d.reserve > 0 {
			cause += fmt.Sprintf(" in addition to the %s that the kubelet keeps free", ui.Bytes(d.reserve))
		}
		const checkName = "Disk" // for --ignore-preflight-errors
		found.addIgnorable(checkName, cause, "free up disk space, or mount another disk at one of those directories")
	}
}
