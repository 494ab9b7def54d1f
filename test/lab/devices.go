//go:build linux

package lab

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

const anyMinor = -1

// deniedCharacterDevices, and all block devices, cannot be opened in a host, even with a manually created
// device node. It is a deny list because on cgroup v1 a privileged container requests all devices, which fails
// under an allow list.
var deniedCharacterDevices = []struct{ major, minor int32 }{
	{1, 11},       // kmsg
	{4, anyMinor}, // consoles and serial ports
	{5, 1},        // console
	{10, 130},     // watchdog
	{10, 231},     // snapshot, for hibernation
	{10, 236},     // device mapper
	{10, 237},     // loop-control
}

// denyDevicesV1 still allows mknod, because runc allows it in every container, and a cgroup cannot allow more
// than its parent.
func denyDevicesV1(dir string) error {
	rules := []string{"b *:* rw"}
	for _, d := range deniedCharacterDevices {
		minor := "*"
		if d.minor != anyMinor {
			minor = strconv.Itoa(int(d.minor))
		}
		rules = append(rules, fmt.Sprintf("c %d:%s rw", d.major, minor))
	}
	for _, rule := range rules {
		if err := writeCgroupFile(dir, "devices.deny", rule); err != nil {
			return err
		}
	}
	return nil
}

// instruction is struct bpf_insn on a little-endian CPU.
type instruction struct {
	code      uint8
	registers uint8 // source<<4 | destination
	offset    int16
	value     int32
}

// deviceFilter is a program over struct bpf_cgroup_dev_ctx, which returns 1 to allow.
func deviceFilter() []instruction {
	const result, context, kind, access, major, minor = 0, 1, 2, 3, 4, 5
	load := func(size, register uint8, offset int16) instruction {
		return instruction{unix.BPF_LDX | unix.BPF_MEM | size, context<<4 | register, offset, 0}
	}
	skipUnless := func(register uint8, value int32, count int16) instruction {
		return instruction{unix.BPF_JMP | unix.BPF_JNE | unix.BPF_K, register, count, value}
	}
	setResult := func(value int32) instruction {
		return instruction{unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K, result, 0, value}
	}
	exit := instruction{code: unix.BPF_JMP | unix.BPF_EXIT}

	program := []instruction{
		load(unix.BPF_H, kind, 0), load(unix.BPF_H, access, 2), load(unix.BPF_W, major, 4), load(unix.BPF_W, minor, 8),
		setResult(1), skipUnless(access, unix.BPF_DEVCG_ACC_MKNOD, 1), exit,
		setResult(0), skipUnless(kind, unix.BPF_DEVCG_DEV_BLOCK, 1), exit,
	}
	for _, d := range deniedCharacterDevices {
		if d.minor == anyMinor {
			program = append(program, skipUnless(major, d.major, 1), exit)
		} else {
			program = append(program, skipUnless(major, d.major, 2), skipUnless(minor, d.minor, 1), exit)
		}
	}
	return append(program, setResult(1), exit)
}

// denyDevicesV2 attaches the filter to a cgroup. Programs attached to its children can only deny more.
func denyDevicesV2(dir string) error {
	cgroup, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	program, license := deviceFilter(), []byte("Apache-2.0\x00")
	load := struct {
		kind, count      uint32
		program, license unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_DEVICE, uint32(len(program)), unsafe.Pointer(&program[0]), unsafe.Pointer(&license[0])}
	fd, err := bpf(unix.BPF_PROG_LOAD, &load)
	if err != nil {
		return fmt.Errorf("load the device filter: %w", err)
	}
	defer unix.Close(fd)
	attach := struct{ target, program, kind, flags uint32 }{uint32(cgroup.Fd()), uint32(fd), unix.BPF_CGROUP_DEVICE, unix.BPF_F_ALLOW_MULTI}
	if _, err := bpf(unix.BPF_PROG_ATTACH, &attach); err != nil {
		return fmt.Errorf("attach the device filter: %w", err)
	}
	return nil
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
		runtime.KeepAlive(attributes)
		switch errno {
		case 0:
			return int(result), nil
		case unix.EAGAIN: // A signal interrupted the verifier.
		default:
			return 0, errno
		}
	}
}
