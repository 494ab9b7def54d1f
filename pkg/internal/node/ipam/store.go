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
	// format is the version of an address file. lastAssignedFile holds the address that was assigned last.
	format           = 1
	lastAssignedFile = "last"
)

// dirs are the directories that the plugin uses.
type dirs struct {
	// leases is on disk. allocations is emptied by a reboot.
	leases, allocations string
	// pods is the kubelet's directory, with a subdirectory for each pod UID.
	pods string
}

// store is the state of all addresses, read under the lock.
type store struct {
	dirs dirs
	// An allocation binds an address to a sandbox until a reboot. A lease keeps it for the pod, across reboots.
	leases, allocations addressTable
}

// addressTable mirrors a directory with one file per address. An unreadable file gives an empty owner.
type addressTable map[netip.Addr]owner

// entry is the content of an address's file.
type entry struct {
	Format int `json:"format"`
	owner
}

// withLock loads the store and runs change, with other processes locked out.
func (d dirs) withLock(change func(*store) error) (err error) {
	if err := atomicfile.MkdirAll(d.allocations, 0o755); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(d.allocations, "lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	s := store{dirs: d}
	if s.leases, err = readTable(d.leases); err != nil {
		return err
	}
	if s.allocations, err = readTable(d.allocations); err != nil {
		return err
	}
	return change(&s)
}

func readTable(dir string) (addressTable, error) {
	tempfile.RemoveAbandoned(dir)
	files, err := os.ReadDir(dir)
	t := addressTable{}
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	for _, file := range files {
		addr, err := netip.ParseAddr(file.Name())
		if err != nil {
			continue
		}
		t[addr] = readOwner(filepath.Join(dir, file.Name()))
	}
	return t, err
}

func readOwner(path string) owner {
	var e entry
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &e) != nil || e.Format != format {
		return owner{}
	}
	return e.owner
}

// ListAllocatedOutside returns the allocated addresses outside subnet, by sandbox ID. It changes
// nothing in dir, so it needs no lock.
func ListAllocatedOutside(dir string, subnet netip.Prefix) (map[string]netip.Addr, error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	addrs := map[string]netip.Addr{}
	for _, file := range files {
		if addr, err := netip.ParseAddr(file.Name()); err == nil && !subnet.Contains(addr) {
			if allocatedTo := readOwner(filepath.Join(dir, file.Name())); allocatedTo.Sandbox != "" {
				addrs[allocatedTo.Sandbox] = addr
			}
		}
	}
	return addrs, nil
}

// VisitAllocations calls visit with each allocated address in dir, and its pod's UID and namespace. Either may be
// empty. It changes nothing in dir, so it needs no lock.
func VisitAllocations(dir string, visit func(addr netip.Addr, uid, namespace string)) error {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		if addr, err := netip.ParseAddr(file.Name()); err == nil && addr.Is4() {
			allocatedTo := readOwner(filepath.Join(dir, file.Name()))
			visit(addr, allocatedTo.Pod, allocatedTo.Namespace)
		}
	}
	return nil
}

func (t addressTable) has(addr netip.Addr) bool {
	_, ok := t[addr]
	return ok
}

func (t addressTable) put(dir string, addr netip.Addr, o owner) error {
	t[addr] = o
	return durable.WriteJSON(filepath.Join(dir, addr.String()), entry{Format: format, owner: o})
}

func (t addressTable) remove(dir string, addr netip.Addr) error {
	delete(t, addr)
	return atomicfile.Remove(filepath.Join(dir, addr.String()))
}

// isPodDeleted reports whether the kubelet has removed the pod's directory.
func (s *store) isPodDeleted(pod string) bool {
	_, err := os.Stat(filepath.Join(s.dirs.pods, pod))
	return pod == "" || errors.Is(err, fs.ErrNotExist)
}

// readLastAssigned returns the last address that was newly assigned since boot, if any.
func (s *store) readLastAssigned() netip.Addr {
	data, _ := os.ReadFile(filepath.Join(s.dirs.allocations, lastAssignedFile))
	addr, _ := netip.ParseAddr(string(data))
	return addr
}

func (s *store) writeLastAssigned(addr netip.Addr) error {
	return os.WriteFile(filepath.Join(s.dirs.allocations, lastAssignedFile), []byte(addr.String()), 0o644)
}
