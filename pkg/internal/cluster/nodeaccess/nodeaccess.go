// Package nodeaccess reads a node's journal, runs a shell on it and reboots it, through the management API and the link
// that the node has opened. The control plane checks the user's rights, and records each use in the history.
package nodeaccess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

const (
	// DefaultTail is how many entries Journal returns if nothing else limits them, because the link may be metered.
	DefaultTail   = 1000
	rebootTimeout = 10 * time.Minute
	maxErrorBytes = 4 << 10
)

// JournalOptions select the entries of a journal.
type JournalOptions = remote.Journal

// Journal writes a node's journal to out, one entry on each line, without control characters. With options.Follow it
// returns when ctx ends.
func Journal(ctx context.Context, s *session.Session, node string, options JournalOptions, out io.Writer) error {
	if options.Since == 0 && options.Tail == 0 {
		options.Tail = DefaultTail
	}
	return runProgram(ctx, s, node, "read the journal", remote.Request{Journal: &options}, printableWriter{out})
}

// Shell runs a shell or a command as root on a node. An exit status other than 0 is a *remote.ExitError.
func Shell(ctx context.Context, s *session.Session, node string, shell remote.Shell, streams remote.Streams) error {
	return run(ctx, s, node, remote.Request{Shell: &shell}, streams)
}

// Reboot reboots a node. Unless noWait is set, it returns when the node has opened its link again.
func Reboot(ctx context.Context, s *session.Session, node string, options remote.Reboot, noWait bool) error {
	api, err := connect(ctx, s, node)
	if err != nil {
		return err
	}
	before, err := api.DescribeHost(ctx, node)
	if err != nil {
		return err
	}
	if err := runProgram(ctx, s, node, "reboot", remote.Request{Reboot: &options}, io.Discard); err != nil {
		return err
	}
	if s.Out.Print(fmt.Sprintf("Node %s is rebooting.", node)); noWait {
		return nil
	}
	err = await.Until(ctx, "node "+node+" to boot and connect", rebootTimeout, func(ctx context.Context) error {
		now, err := api.DescribeHost(ctx, node)
		if err == nil && now.BootID == before.BootID {
			return errors.New("it has not shut down yet")
		}
		return err
	})
	if err == nil {
		s.Out.Print(fmt.Sprintf("Node %s has booted, and is connected again.", node))
	}
	return err
}

func connect(ctx context.Context, s *session.Session, node string) (*management.Client, error) {
	if len(validation.IsDNS1123Subdomain(node)) > 0 {
		return nil, fmt.Errorf("%.100q is not a node's name\nlist the nodes with yurtadm status", node)
	}
	return s.Management(ctx)
}

func run(ctx context.Context, s *session.Session, node string, request remote.Request, streams remote.Streams) error {
	if err := request.Validate(); err != nil {
		return err
	}
	api, err := connect(ctx, s, node)
	if err != nil {
		return err
	}
	request.Client = history.LocalUser()
	return api.RunOnNode(ctx, node, request, streams)
}

// runProgram runs one of the node's own programs, whose standard error is the cause of a failure or else a warning.
func runProgram(ctx context.Context, s *session.Session, node, action string, request remote.Request, out io.Writer) error {
	var stderr headWriter
	err := run(ctx, s, node, request, remote.Streams{Stdout: out, Stderr: printableWriter{&stderr}})
	text := strings.TrimSpace(stderr.head.String())
	if _, hasFailed := errors.AsType[*remote.ExitError](err); hasFailed {
		return fmt.Errorf("node %s cannot %s: %w\n%s", node, action, err, text)
	}
	if text != "" {
		s.Out.Warn(strings.TrimPrefix(text, "Warning: "))
	}
	return err
}

type printableWriter struct{ io.Writer }

func (w printableWriter) Write(p []byte) (int, error) { return w.Writer.Write(remote.Printable(p)) }

// headWriter keeps the first maxErrorBytes.
type headWriter struct{ head bytes.Buffer }

func (w *headWriter) Write(p []byte) (int, error) {
	w.head.Write(p[:min(len(p), maxErrorBytes-w.head.Len())])
	return len(p), nil
}
