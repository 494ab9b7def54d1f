package builder

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

func elfMachines() map[string]elf.Machine {
	return map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
}

// program holds the metadata of a Linux executable.
type program struct {
	displayName string
	machine     elf.Machine
	dynamic     bool
	// module is the Go module that it was built from, as PATH@VERSION, or empty.
	module string
}

// inspectProgram returns nil for an input that is not a Linux executable.
func inspectProgram(in inputFile) (*program, error) {
	if in.symlinkTarget != "" {
		return nil, nil
	}
	file, err := in.open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	parsed, err := elf.NewFile(file)
	if err != nil || parsed.Type != elf.ET_EXEC && parsed.Type != elf.ET_DYN {
		return nil, nil
	}
	p := &program{displayName: in.displayName, machine: parsed.Machine}
	p.dynamic = slices.ContainsFunc(parsed.Progs, func(part *elf.Prog) bool { return part.Type == elf.PT_INTERP })
	if info, err := buildinfo.Read(file); err == nil && strings.HasPrefix(info.Main.Version, "v") {
		p.module = info.Main.Path + "@" + info.Main.Version
	}
	return p, nil
}

func (p *program) checkArch(arch string) error {
	for name, machine := range elfMachines() {
		// Other ELF machine types are allowed, because firmware files are ELF too.
		if machine == p.machine && name != arch {
			return fmt.Errorf("%s is a program for %s, but is added to the image for %s: use ${ARCH} in its path", p.displayName, name, arch)
		}
	}
	return nil
}
