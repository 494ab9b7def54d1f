package builder

import (
	"debug/buildinfo"
	"debug/elf"
	"fmt"
	"slices"
	"strings"
)

func machines() map[string]elf.Machine {
	return map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
}

// program is what a Linux executable says of itself.
type program struct {
	shown   string
	machine elf.Machine
	dynamic bool
	module  string
}

// examine returns nil for an input that is not a Linux executable.
func examine(in input) (*program, error) {
	if in.link != "" {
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
	p := &program{shown: in.shown, machine: parsed.Machine}
	p.dynamic = slices.ContainsFunc(parsed.Progs, func(part *elf.Prog) bool { return part.Type == elf.PT_INTERP })
	if info, err := buildinfo.Read(file); err == nil && strings.HasPrefix(info.Main.Version, "v") {
		p.module = info.Main.Path + "@" + info.Main.Version
	}
	return p, nil
}

func (p *program) runsOn(arch string) error {
	for name, machine := range machines() {
		// Other machines pass, as firmware is ELF too.
		if machine == p.machine && name != arch {
			return fmt.Errorf("%s is a program for %s, and is put in the image for %s: use ${ARCH} in its path", p.shown, name, arch)
		}
	}
	return nil
}
