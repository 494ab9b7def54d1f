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

// yes is the flag that answers a plan's question in advance.
type yes bool

func (y *yes) bind(cmd *cobra.Command) {
	cmd.Flags().BoolVarP((*bool)(y), "yes", "y", false, "do not ask; without a terminal, needed to remove, wipe or restore")
}

// confirm prints a plan and asks whether to go on. With nobody to ask, it goes on unless something would be lost.
func (y yes) confirm(cmd *cobra.Command) plan.Confirm {
	return func(summary *plan.Summary) error {
		fmt.Fprintln(cmd.OutOrStdout(), summary)
		switch {
		case bool(y) || summary.Idle():
			return nil
		case !isTerminal(cmd) && summary.Destructive():
			return failure.Refuse("this plan removes, wipes or restores something, and standard input is not a terminal to confirm it on", "to go on, add --yes")
		case !isTerminal(cmd):
			return nil
		}
		fmt.Fprint(cmd.ErrOrStderr(), "\nGo on? [y/N] ")
		answer, err := interruptible(cmd.Context(), func() (string, error) { return bufio.NewReader(cmd.InOrStdin()).ReadString('\n') })
		if err != nil || !slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer))) {
			return errors.New("stopped. Nothing was changed")
		}
		return nil
	}
}

func isTerminal(cmd *cobra.Command) bool {
	in, ok := cmd.InOrStdin().(*os.File)
	return ok && term.IsTerminal(int(in.Fd()))
}

// interruptible lets Ctrl-C end a read from the terminal.
func interruptible(ctx context.Context, read func() (string, error)) (string, error) {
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
