package yurtadm

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "write docs/commands.md")

func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		if child.Name() != "completion" { // its help is cobra's
			all = append(all, allCommands(child)...)
		}
	}
	return all
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const file = "../../../docs/commands.md"
	page := []byte("# Commands\n\n`make generate` writes this page from the commands' own help.\n")
	for _, cmd := range allCommands(NewCommand()) {
		page = fmt.Appendf(page, "\n## %s\n\n", cmd.CommandPath())
		if !strings.HasPrefix(cmd.Long, cmd.Short) {
			page = fmt.Appendf(page, "%s.\n\n", cmd.Short)
		}
		if cmd.Long != "" {
			page = fmt.Appendf(page, "%s\n\n", cmd.Long)
		}
		page = fmt.Appendf(page, "```\n%s\n", cmd.Example)
		if cmd.HasAvailableLocalFlags() {
			page = fmt.Appendf(page, "\n%s", cmd.LocalFlags().FlagUsages())
		}
		page = append(page, "```\n"...)
	}
	if *update {
		require.NoError(t, os.WriteFile(file, page, 0o644))
	}
	published, err := os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, string(page), string(published), "run make generate")
}

// requireParses parses each yurtadm command in a shell script with the real parser, and returns their number.
func requireParses(t *testing.T, shell string) int {
	commands := regexp.MustCompile(`(?m)(?:^|[ (;])yurtadm ([^|>#;)\n]*)`).FindAllStringSubmatch(strings.ReplaceAll(shell, "\\\n", " "), -1)
	for _, command := range commands {
		cmd, args, err := NewCommand().Find(strings.Fields(command[1]))
		require.NoError(t, err, command[0])
		// Some flags read their file during parsing.
		if err = cmd.ParseFlags(args); err != nil && strings.Contains(err.Error(), "no such file") {
			continue
		}
		require.NoError(t, err, command[0])
		require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), command[0])
		require.NoError(t, cmd.ValidateFlagGroups(), command[0])
	}
	return len(commands)
}

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	for _, cmd := range allCommands(NewCommand()) {
		require.Positive(t, requireParses(t, cmd.Example), cmd.CommandPath())
	}
}

func TestTheManualsCommandsParse(t *testing.T) {
	pages, err := filepath.Glob("../../../docs/*.md")
	require.NoError(t, err)
	count := 0
	for _, page := range append(pages, "../../../README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(text, -1) {
			count += requireParses(t, string(block[1]))
		}
	}
	require.Greater(t, count, 30)
}
