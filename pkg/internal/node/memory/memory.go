// Package memory has the settings of the Go runtime that make a node's services use less memory. They are systemd
// drop-ins that yurt-node writes, because an upgrade sends no units to a node that joined by token.
package memory

import (
	"errors"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
)

// DropIn is the text of each drop-in. containerd passes its environment to its shims, but not to containers. There is no
// GOMEMLIMIT, because a busy node would reach it and then collect garbage all the time.
const DropIn = `# Written by yurt-node. Override it in a drop-in with a higher number.
[Service]
# A transparent huge page takes 2 MiB even if little of it is used.
Environment=GODEBUG=disablethp=1
# The heap grows by half between collections, instead of doubling.
Environment=GOGC=50
`

// DropInFile returns the path of a unit's drop-in.
func DropInFile(unit string) string { return "/etc/systemd/system/" + unit + ".d/20-memory.conf" }

// Configure writes the drop-ins under root. If they have changed, systemd must reload, and each unit uses them from its
// next start. A container runtime that yurtadm did not install is left alone.
func Configure(root string, edge, runtimeFromYurtadm bool) (changed bool, err error) {
	units := []string{systemd.YurtNode, systemd.Kubelet, systemd.KonnectivityAgent}
	if edge {
		units = append(units, systemd.Yurthub)
	}
	if runtimeFromYurtadm {
		units = append(units, systemd.Containerd)
	}
	for _, unit := range units {
		wrote, writeErr := durable.Write(filepath.Join(root, DropInFile(unit)), 0o644, []byte(DropIn))
		changed, err = changed || wrote, errors.Join(err, writeErr)
	}
	return changed, err
}
