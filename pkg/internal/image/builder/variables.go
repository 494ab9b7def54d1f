package builder

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
)

// expandedInstruction is an instruction with its variables replaced for one architecture.
type expandedInstruction struct {
	kubefile.Instruction
	arch  string
	args  []string
	flags map[string]string
}

func (b *build) lookup(arch string) kubefile.Lookup {
	return func(name string) (string, bool) {
		if (name == "ARCH" || name == "TARGETARCH") && arch != "" {
			return arch, true
		}
		if value, ok := b.image.Env[name]; ok {
			return value, true
		}
		value, ok := b.args[arch][name]
		return value, ok
	}
}

func (b *build) expand(i kubefile.Instruction, arch string) (expandedInstruction, error) {
	l := expandedInstruction{Instruction: i, arch: arch, args: make([]string, len(i.Args)), flags: map[string]string{}}
	var err error
	for n, word := range i.Args {
		if l.args[n], err = word.Expand(b.lookup(arch)); err != nil {
			return l, err
		}
	}
	for name, word := range i.Flags {
		if l.flags[name], err = word.Expand(b.lookup(arch)); err != nil {
			return l, err
		}
	}
	return l, nil
}

func (b *build) forEachArch(i kubefile.Instruction, do func(expandedInstruction) error) error {
	for _, arch := range b.arches {
		l, err := b.expand(i, arch)
		if err == nil {
			err = do(l)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// expandSameForAllArches expands an instruction that must be the same for every architecture.
func (b *build) expandSameForAllArches(i kubefile.Instruction) (expandedInstruction, error) {
	var first expandedInstruction
	err := b.forEachArch(i, func(l expandedInstruction) error {
		if first.arch == "" {
			first = l
		} else if !slices.Equal(l.args, first.args) || !maps.Equal(l.flags, first.flags) {
			return fmt.Errorf("%s is the same for every architecture, so it cannot use ${ARCH}", i.Keyword)
		}
		return nil
	})
	return first, err
}

func (b *build) declareArgs(i kubefile.Instruction) error {
	declare := func(l expandedInstruction) error {
		for _, arg := range l.args {
			name, value, hasDefault := strings.Cut(arg, "=")
			if given, ok := b.opts.Args[name]; ok {
				value = given
			} else if !hasDefault {
				value = b.args[l.arch][name]
			}
			b.args[l.arch][name] = value
		}
		return nil
	}
	if b.arches != nil { // It is nil before FROM, where an ARG is stored under the architecture "".
		return b.forEachArch(i, declare)
	}
	l, err := b.expand(i, "")
	if err != nil {
		return err
	}
	return declare(l)
}
