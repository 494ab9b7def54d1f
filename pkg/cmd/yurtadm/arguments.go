package yurtadm

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/spelling"
)

// improveArgumentErrors makes every subcommand of parent report which argument is missing, empty or extra.
// cobra only reports how many there are.
func improveArgumentErrors(parent *cobra.Command) {
	for _, child := range parent.Commands() {
		improveArgumentErrors(child)
		validate := child.Args
		child.Args = func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 && strings.Contains(cmd.Use, "[-- ") {
				args = args[:dash] // The rest belongs to another program.
			}
			for count := len(args); count >= 0; count-- {
				switch {
				case validate(cmd, args[:count]) != nil: // Try again without the last argument.
				case count < len(args):
					return newExtraArgumentError(cmd, args[count])
				case slices.Contains(args, ""):
					return fmt.Errorf("an argument is empty: check for an unset shell variable\n%s", usageHint(cmd))
				default:
					return nil
				}
			}
			return fmt.Errorf("missing argument %s\n%s", strings.TrimSuffix(strings.Fields(cmd.Use)[1+len(args)], "..."), usageHint(cmd))
		}
	}
}

func newExtraArgumentError(cmd *cobra.Command, argument string) error {
	if cmd.HasSubCommands() {
		names := lists.Map(cmd.Commands(), (*cobra.Command).Name)
		if name := spelling.Nearest(argument, names); name != "" {
			return fmt.Errorf("unknown command %q for %q\ndid you mean %q?", argument, cmd.CommandPath(), name)
		}
		// If the usage line (Use) has arguments after the command's name, the command also runs without a subcommand.
		if cmd.Use == cmd.Name() {
			return fmt.Errorf("unknown command %q for %q\nuse one of: %s", argument, cmd.CommandPath(), strings.Join(names, ", "))
		}
	}
	next := usageHint(cmd)
	if file := cmd.Flag("file"); file != nil && !file.Changed && len(cmd.Flags().Args()) == 1 && !cmd.HasSubCommands() {
		if info, err := os.Stat(argument); err == nil && !info.IsDir() {
			next = "if it is a Clusterfile, put -f before it"
		}
	}
	return fmt.Errorf("unexpected argument %q\n%s", argument, next)
}

func usageHint(cmd *cobra.Command) string {
	return fmt.Sprintf("usage: %s %s\nsee %s --help", cmd.Parent().CommandPath(), cmd.Use, cmd.CommandPath())
}
