package ipam

import (
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/tempfile"
)

const (
	format     = 1
	cursorFile = "last"
)

// dirs are the folders that the plugin uses.
type dirs struct {
	// leases is on disk, and holds is emptied by a reboot.
	leases, holds string
	// pods is the kubelet's, with a folder for each pod's UID.
	pods string
}

// ledger is the state of all addresses, read under the lock.
type ledger struct {
	dirs          dirs
	leases, holds table
}

// table mirrors a folder with a file for each address. One that cannot be read gives an empty claim.
type table map[netip.Addr]claim

type entry struct {
	Format int `json:"format"`
	claim
}

// edit runs change while no other process can.
func (d dirs) edit(change func(*ledger) error) (err error) {
	if err := atomicfile.MkdirAll(d.holds, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(d.holds, "lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	l := ledger{dirs: d}
	if l.leases, err = readTable(d.leases); err != nil {
		return err
	}
	if l.holds, err = readTable(d.holds); err != nil {
		return err
	}
	return change(&l)
}

func readTable(dir string) (table, error) {
	tempfile.Sweep(dir)
	files, err := os.ReadDir(dir)
	t := table{}
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	for _, file := range files {
		addr, err := netip.ParseAddr(file.Name())
		if err != nil {
			continue
		}
		t[addr] = readClaim(filepath.Join(dir, file.Name()))
	}
	return t, err
}

func readClaim(path string) claim {
	var e entry
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &e) != nil || e.Format != format {
		return claim{}
	}
	return e.claim
}

// HeldOutside returns the addresses outside subnet that sandboxes hold, by the sandbox's ID. It
// changes nothing in dir, and so needs no lock.
func HeldOutside(dir string, subnet netip.Prefix) (map[string]netip.Addr, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	held := map[string]netip.Addr{}
	for _, file := range files {
		if addr, err := netip.ParseAddr(file.Name()); err == nil && !subnet.Contains(addr) {
			if holder := readClaim(filepath.Join(dir, file.Name())); holder.Sandbox != "" {
				held[holder.Sandbox] = addr
			}
		}
	}
	return held, nil
}

func (t table) has(addr netip.Addr) bool {
	_, ok := t[addr]
	return ok
}

func (t table) put(dir string, addr netip.Addr, c claim) error {
	t[addr] = c
	return durable.WriteJSON(filepath.Join(dir, addr.String()), entry{Format: format, claim: c})
}

func (t table) remove(dir string, addr netip.Addr) error {
	delete(t, addr)
	return atomicfile.Remove(filepath.Join(dir, addr.String()))
}

// gone reports whether the kubelet has forgotten a pod.
func (l *ledger) gone(pod string) bool {
	_, err := os.Stat(filepath.Join(l.dirs.pods, pod))
	return pod == "" || errors.Is(err, fs.ErrNotExist)
}

// cursor returns the last address that was newly handed out in this boot, if any was.
func (l *ledger) cursor() netip.Addr {
	data, _ := os.ReadFile(filepath.Join(l.dirs.holds, cursorFile))
	addr, _ := netip.ParseAddr(string(data))
	return addr
}

func (l *ledger) setCursor(addr netip.Addr) error {
	return os.WriteFile(filepath.Join(l.dirs.holds, cursorFile), []byte(addr.String()), 0o644)
}
