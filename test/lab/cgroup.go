//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	cgroupPrefix = "yurtadm-lab-"
	maxTasks     = 16384
)

// cgroup is a host's cgroup in one hierarchy: Owner/Lab/Host. Limits are set on the lab's cgroup, which no host
// can see.
type cgroup struct {
	// Controllers lists the controllers of a v1 hierarchy. It is empty for v2.
	Controllers []string `json:"controllers,omitempty"`
	// Owner is the cgroup directory of the process that booted the host.
	Owner string `json:"owner"`
	Lab   string `json:"lab"`
	Host  string `json:"host"`
}

type cgroups []cgroup

func (g cgroup) isV2() bool                 { return len(g.Controllers) == 0 }
func (g cgroup) has(controller string) bool { return slices.Contains(g.Controllers, controller) }
func (g cgroup) labDir() string             { return filepath.Join(g.Owner, cgroupPrefix+g.Lab) }

// The suffix prevents a conflict between a host's name and a control file, such as "tasks".
func (g cgroup) hostDir() string { return filepath.Join(g.labDir(), g.Host+".host") }

func (groups cgroups) isV2Only() bool { return len(groups) == 1 && groups[0].isV2() }

// planCgroups returns the cgroups that a host will get, below those of this process. It creates nothing.
func planCgroups(lab, host string) (cgroups, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := readMounts()
	if err != nil {
		return nil, err
	}
	groups := ownCgroups(string(membership), mounts)
	if isV2WithoutControllersRequested() {
		groups = slices.DeleteFunc(groups, func(g cgroup) bool { return !g.isV2() })
	}
	if len(groups) == 0 {
		return nil, errors.New("no cgroup file system is mounted")
	}
	for i := range groups {
		groups[i].Lab, groups[i].Host = lab, host
	}
	return groups, nil
}

// isV2WithoutControllersRequested reports whether hosts boot on the v2 hierarchy although the controllers are on v1. That is enough
// for systemd, but not for a kubelet.
func isV2WithoutControllersRequested() bool { return os.Getenv("YURTADM_LAB_CGROUP") == "v2" }

// ownCgroups finds the directory of each cgroup in membership, the content of /proc/self/cgroup.
func ownCgroups(membership string, mounts []mountEntry) cgroups {
	var groups cgroups
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		// On v2, a running lab may have moved this process from its original cgroup to the child leafCgroup.
		g, path := cgroup{}, strings.TrimSuffix(fields[2], "/"+leafCgroup)
		if fields[1] != "" {
			g.Controllers = strings.Split(fields[1], ",")
		}
		for _, m := range mounts {
			v1 := m.fsType == "cgroup" && !g.isV2() && slices.Contains(m.options, g.Controllers[0])
			v2 := m.fsType == "cgroup2" && g.isV2()
			if (v1 || v2) && isWithin(path+"/", m.root) && !strings.HasPrefix(path, "/..") {
				g.Owner = filepath.Join(m.point, strings.TrimPrefix(path, m.root))
				groups = append(groups, g)
				break
			}
		}
	}
	return groups
}

// validate rejects a corrupt state file that points outside a lab's own cgroups.
func (groups cgroups) validate() error {
	for _, g := range groups {
		if g.Lab == "" || !validName.MatchString(g.Host) || strings.ContainsAny(g.Lab, "/.") || !filepath.IsAbs(g.Owner) {
			return fmt.Errorf("%s is not a cgroup of a lab", g.hostDir())
		}
	}
	return nil
}

// create creates the cgroups and moves the process pid into them.
func (groups cgroups) create(pid int) error {
	for _, g := range groups {
		if groups.isV2Only() {
			if err := delegateControllers(g.Owner); err != nil {
				return err
			}
		}
		for _, dir := range []string{g.labDir(), g.hostDir()} {
			if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
			if err := g.inheritCPUs(dir); err != nil {
				return err
			}
		}
		if err := g.setLimits(groups.isV2Only()); err != nil {
			return err
		}
		if err := writeCgroupFile(g.hostDir(), "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// inheritCPUs is needed because a new v1 cpuset is empty and accepts no processes.
func (g cgroup) inheritCPUs(dir string) error {
	if !g.has("cpuset") {
		return nil
	}
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if err := writeCgroupFile(dir, name, strings.Join(readCgroupFile(filepath.Dir(dir), name), "")); err != nil {
			return err
		}
	}
	return nil
}

// setLimits makes a lab run out of memory or processes before this machine does, and denies access to the
// machine's devices.
func (g cgroup) setLimits(isV2Only bool) error {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return err
	}
	memory := fmt.Sprint(info.Totalram / 8 * 7 * uint64(info.Unit))
	dir := g.labDir()
	// A hierarchy has only the files of its own controllers.
	for name, value := range map[string]string{"memory.limit_in_bytes": memory, "memory.max": memory, "pids.max": strconv.Itoa(maxTasks)} {
		if err := writeCgroupFile(dir, name, value); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	switch {
	case isV2Only:
		return errors.Join(enableControllers(dir), denyDevicesV2(g.hostDir()))
	case g.has("devices"):
		return denyDevicesV1(dir)
	}
	return nil
}

// setCPUWeight gives the host the CPU weight of this many hosts with the default weight.
func (groups cgroups) setCPUWeight(hosts int) error {
	for _, g := range groups {
		switch {
		case groups.isV2Only():
			return writeCgroupFile(g.hostDir(), "cpu.weight", strconv.Itoa(100*hosts))
		case g.has("cpu"):
			return writeCgroupFile(g.hostDir(), "cpu.shares", strconv.Itoa(1024*hosts))
		}
	}
	return errors.New("this machine has no cpu controller")
}

func (groups cgroups) setCPUQuota(cores float64) error {
	const defaultPeriodMicroseconds = 100_000
	quota := strconv.Itoa(int(cores * defaultPeriodMicroseconds))
	for _, g := range groups {
		switch {
		case groups.isV2Only():
			return writeCgroupFile(g.hostDir(), "cpu.max", quota)
		case g.has("cpu"):
			return writeCgroupFile(g.hostDir(), "cpu.cfs_quota_us", quota)
		}
	}
	return errors.New("this machine has no cpu controller")
}

// readCgroupFile returns the fields of a control file, or none if the cgroup was removed.
func readCgroupFile(dir, name string) []string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(text))
}

func writeCgroupFile(dir, name, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
