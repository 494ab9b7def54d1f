package durable

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"runtime"
)

// checkCPU rejects an ELF program for another CPU architecture. Scripts and other files are accepted.
func checkCPU(file io.ReaderAt) error {
	const machineOffset = 18
	var header [machineOffset + 2]byte
	if n, _ := file.ReadAt(header[:], 0); n < len(header) || string(header[:len(elf.ELFMAG)]) != elf.ELFMAG {
		return nil
	}
	var order binary.ByteOrder = binary.LittleEndian
	if elf.Data(header[elf.EI_DATA]) == elf.ELFDATA2MSB {
		order = binary.BigEndian
	}
	machine := elf.Machine(order.Uint16(header[machineOffset:]))
	arch, known := map[elf.Machine]string{
		elf.EM_X86_64:  "amd64",
		elf.EM_AARCH64: "arm64",
		elf.EM_ARM:     "arm",
		elf.EM_RISCV:   "riscv64",
	}[machine]
	if !known {
		arch = machine.String()
	}
	if arch != runtime.GOARCH {
		return fmt.Errorf("the program is built for %s, but this host is %s: use an image that was built for this CPU architecture", arch, runtime.GOARCH)
	}
	return nil
}
