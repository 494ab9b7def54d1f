package yurtadm

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
)

// yesFlag is --yes, which confirms a plan without a prompt.
type yesFlag bool

func (y *yesFlag) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP((*bool)(y), "yes", "y", false, "do not ask for confirmation; without a terminal, required to remove, reset or restore")
}

// confirm prints a plan and asks for confirmation. Without a terminal, it continues unless the plan is destructive.
func (y yesFlag) confirm(cmd *cobra.Command) plan.ConfirmFunc {
	return func(summary *plan.Summary) error {
		fmt.Fprintln(cmd.OutOrStdout(), summary)
		switch {
		case bool(y) || summary.IsNoOp():
			return nil
		case !isTerminal(cmd) && summary.IsDestructive():
			return failure.Refuse("this plan needs confirmation, but standard input is not a terminal", "check the plan above, and add --yes to continue")
		case !isTerminal(cmd):
			return nil
		}
		fmt.Fprint(cmd.ErrOrStderr(), "\nContinue? [y/N] ")
		answer, err := readInterruptibly(cmd.Context(), func() (string, error) { return bufio.NewReader(cmd.InOrStdin()).ReadString('\n') })
		if err != nil || !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
			return errors.New("aborted. Nothing was changed")
		}
		return nil
	}
}

func isTerminal(cmd *cobra.Command) bool {
	in, ok := cmd.InOrStdin().(*os.File)
	return ok && term.IsTerminal(int(in.Fd()))
}

// readInterruptibly lets Ctrl-C cancel a read from the terminal.
func readInterruptibly(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
