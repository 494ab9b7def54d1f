// Package remote is the protocol of remote access: a node's journal, shell, reboot and diagnostics. yurtadm speaks it to
// the management API, and that to the node, over the link that the node has opened to a control plane.
package remote

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The paths on the image store's port. They contain the protocol's version.
const (
	// LinkPath is where a node opens its link.
	LinkPath = "/yurtadm/remote/v1/link"
	// NodesPath is followed by a node's name and one of the node's paths.
	NodesPath = "/yurtadm/remote/v1/nodes/"
)

// The paths that a node serves over its link.
const (
	// HostPath returns a Host.
	HostPath = "/host"
	// SessionPath takes a Request, and then streams in both directions.
	SessionPath = "/session"
	// DiagnosticsPath returns a list of Files.
	DiagnosticsPath = "/diagnostics"
)

const (
	// MaxCommandBytes limits the total size of a command's arguments.
	MaxCommandBytes = 16 << 10
	maxUnits        = 32
)

var (
	unitPattern = regexp.MustCompile(`^[\w:.@*\\-]{1,255}$`)
	termPattern = regexp.MustCompile(`^[\w.+-]{0,64}$`)
)

// Host describes the machine at the end of a link.
type Host struct {
	BootID string `json:"bootID"`
}

// Request starts a session. Exactly one of its pointers is set.
type Request struct {
	Journal *Journal `json:"journal,omitempty"`
	Shell   *Shell   `json:"shell,omitempty"`
	Reboot  *Reboot  `json:"reboot,omitempty"`
	// Client is USER@HOST, for the history. Nothing verifies it.
	Client string `json:"client,omitempty"`
}

// Journal selects entries of the systemd journal. Without Since and Tail, it selects all.
type Journal struct {
	// Units are systemd units or patterns. None means the whole journal.
	Units []string      `json:"units,omitempty"`
	Since time.Duration `json:"since,omitempty"`
	// Tail is the number of last entries.
	Tail   int  `json:"tail,omitempty"`
	Follow bool `json:"follow,omitempty"`
}

// Shell runs a program as root.
type Shell struct {
	// Command is the program and its arguments. If it is empty, a login shell runs.
	Command []string `json:"command,omitempty"`
	// Terminal, if set, gives the program a pseudo-terminal.
	Terminal *Terminal `json:"terminal,omitempty"`
}

// Terminal describes the user's terminal.
type Terminal struct {
	// Type is the value of TERM.
	Type string     `json:"type,omitempty"`
	Size WindowSize `json:"size"`
}

// WindowSize is a terminal's size in characters.
type WindowSize struct {
	Columns uint16 `json:"columns"`
	Rows    uint16 `json:"rows"`
}

// Reboot restarts the host.
type Reboot struct {
	// Force allows the reboot of a control plane in a cluster that has too few of them to keep quorum, and of a site's
	// last node while a PoolRun is active there.
	Force bool `json:"force,omitempty"`
}

// Validate rejects a request that no node would run.
func (r Request) Validate() error {
	switch {
	case r.Journal != nil && r.Shell == nil && r.Reboot == nil:
		return r.Journal.validate()
	case r.Journal == nil && r.Shell != nil && r.Reboot == nil:
		return r.Shell.validate()
	case r.Journal == nil && r.Shell == nil && r.Reboot != nil:
		return nil
	}
	return errors.New("a request must have exactly one action")
}

func (j Journal) validate() error {
	if j.Since < 0 || j.Tail < 0 {
		return errors.New("--since and --tail must not be negative")
	}
	if len(j.Units) > maxUnits {
		return fmt.Errorf("at most %d units can be selected\nuse a pattern, such as --unit 'yurt*'", maxUnits)
	}
	for _, unit := range j.Units {
		if !unitPattern.MatchString(unit) {
			return fmt.Errorf("%.100q is not the name of a systemd unit\nuse a name or a pattern, such as kubelet or 'yurt*'", unit)
		}
	}
	return nil
}

func (s Shell) validate() error {
	switch {
	case len(strings.Join(s.Command, " ")) > MaxCommandBytes:
		return fmt.Errorf("the command is longer than the limit of %d bytes\nsend it as a script on standard input", MaxCommandBytes)
	case slices.ContainsFunc(s.Command, func(word string) bool { return strings.ContainsRune(word, 0) }):
		return errors.New("the command contains a NUL character")
	case s.Terminal != nil && !termPattern.MatchString(s.Terminal.Type):
		return fmt.Errorf("%.100q is not a terminal type\nset TERM to one, such as xterm", s.Terminal.Type)
	}
	return nil
}

// Exit is how a session has ended.
type Exit struct {
	// Status is the program's exit status, or 128 plus the signal that ended it.
	Status int `json:"status,omitempty"`
	// Error is set if the program did not start, or the session was cut short.
	Error string `json:"error,omitempty"`
}

// ExitError is a program's exit status other than 0.
type ExitError struct{ Status int }

func (e *ExitError) Error() string { return fmt.Sprintf("the command exited with status %d", e.Status) }

// ExitOf returns the Exit whose Err is like err.
func ExitOf(err error) Exit {
	if failed, ok := errors.AsType[*ExitError](err); ok {
		return Exit{Status: failed.Status}
	} else if err != nil {
		return Exit{Error: err.Error()}
	}
	return Exit{}
}

// Err returns nil, an *ExitError or the session's error.
func (e Exit) Err() error {
	switch {
	case e.Error != "":
		return errors.New(string(Printable([]byte(e.Error))))
	case e.Status < 0 || e.Status > 255: // As a process's exit status, 256 would mean success.
		return fmt.Errorf("the node reported the invalid exit status %d", e.Status)
	case e.Status != 0:
		return &ExitError{e.Status}
	}
	return nil
}

// Printable replaces the ASCII control characters in a node's text, with which it could control the user's terminal.
// It works on bytes, so the text may be cut inside a character.
func Printable(text []byte) []byte {
	text = slices.Clone(text)
	for i, b := range text {
		if (b < ' ' && b != '\n' && b != '\t') || b == 0x7f {
			text[i] = '?'
		}
	}
	return text
}
