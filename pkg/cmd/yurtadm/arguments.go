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

// explainArguments makes every command beneath parent name a missing, empty or extra argument, where
// cobra only counts them.
func explainArguments(parent *cobra.Command) {
	for _, child := range parent.Commands() {
		explainArguments(child)
		validate := child.Args
		child.Args = func(cmd *cobra.Command, args []string) error {
			for count := len(args); count >= 0; count-- {
				switch {
				case validate(cmd, args[:count]) != nil:
				case count < len(args):
					return extraArgument(cmd, args[count])
				case slices.Contains(args, ""):
					return fmt.Errorf("an argument is empty: look for an unset variable\n%s", usage(cmd))
				default:
					return nil
				}
			}
			return fmt.Errorf("missing argument %s\n%s", strings.TrimSuffix(strings.Fields(cmd.Use)[1+len(args)], "..."), usage(cmd))
		}
	}
}

func extraArgument(cmd *cobra.Command, argument string) error {
	if cmd.HasSubCommands() {
		names := lists.Map(cmd.Commands(), (*cobra.Command).Name)
		if name := spelling.Nearest(argument, names); name != "" {
			return fmt.Errorf("unknown command %q for %q\ndid you mean %q?", argument, cmd.CommandPath(), name)
		}
		// A command with more than its name in Use also works alone.
		if cmd.Use == cmd.Name() {
			return fmt.Errorf("unknown command %q for %q\nuse one of: %s", argument, cmd.CommandPath(), strings.Join(names, ", "))
		}
	}
	next := usage(cmd)
	if file := cmd.Flag("file"); file != nil && !file.Changed && len(cmd.Flags().Args()) == 1 && !cmd.HasSubCommands() {
		if info, err := os.Stat(argument); err == nil && !info.IsDir() {
			next = "if it is a Clusterfile, put -f before it"
		}
	}
	return fmt.Errorf("unexpected argument %q\n%s", argument, next)
}

func usage(cmd *cobra.Command) string {
	return fmt.Sprintf("usage: %s %s\nsee %s --help", cmd.Parent().CommandPath(), cmd.Use, cmd.CommandPath())
}
