package yurtadm

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// addCompletions registers shell completion for flags and arguments. It selects them by name, because a flag or
// argument name has the same meaning in every command.
func addCompletions(cmd *cobra.Command) {
	pools, nodes := completeFromCluster(status.PoolNames), completeFromCluster(status.NodeNames)
	for flag, complete := range map[string]cobra.CompletionFunc{
		"cluster": completeClusters, "image": completeImages, "pool": pools, "node": nodes,
		"daemon": completeFromCluster(status.DaemonNames), "app": completeFromCluster(status.ApplicationNames),
	} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, complete) // It fails only if the flag is missing or already registered.
		}
	}
	switch arguments := strings.Fields(cmd.Use)[1:]; {
	case slices.Contains(arguments, "NODE..."), slices.Contains(arguments, "NODE"):
		cmd.ValidArgsFunction = nodes
	case cmd.Use == "delete POOL" || strings.HasPrefix(cmd.Use, "set POOL "):
		cmd.ValidArgsFunction = pools
	case slices.Contains(arguments, "IMAGE..."), slices.Contains(arguments, "IMAGE"), slices.Contains(arguments, "NEW_IMAGE"):
		cmd.ValidArgsFunction = completeImages
	}
	for _, child := range cmd.Commands() {
		addCompletions(child)
	}
}

// addCompletionCommand adds cobra's completion command, and makes it fail on an unknown shell, because its
// output is run as a script.
func addCompletionCommand(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

func completeClusters(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	home, _ := session.DefaultHome()
	names, _ := home.Names()
	return names, cobra.ShellCompDirectiveNoFileComp
}

// completeImages completes the names in the local store, or file names if none matches.
func completeImages(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	names, _ := source.Options{}.LocalStore.Names()
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) }), cobra.ShellCompDirectiveDefault
}

// completeFromCluster queries the API with a short timeout. It never uses SSH, as completion cannot show a prompt.
func completeFromCluster(list func(context.Context, *session.Session) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), 3*time.Second)
		defer cancel()
		home, _ := session.DefaultHome()
		selection := session.ClusterSelection{Name: cmd.Flag("cluster").Value.String(), Kubeconfig: cmd.Flag("kubeconfig").Value.String()}
		if selection.Kubeconfig == "" && !cmd.Flag("file").Changed {
			selection.Kubeconfig, _ = home.SavedKubeconfig(selection.Name)
		}
		if selection.Kubeconfig == "" {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		c, err := session.Open(ctx, home, selection, ui.NewProgress(io.Discard, ui.Options{}))
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer c.Close(nil)
		names, _ := list(ctx, c)
		for i := range names {
			// In a comma-separated list, keep the names before the last comma.
			names[i] = typed[:strings.LastIndex(typed, ",")+1] + names[i]
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
