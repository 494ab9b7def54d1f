// Package failure defines the errors that commands print and that determine their exit status.
package failure

import (
	"errors"
	"fmt"
	"strings"
)

// Problem describes what is wrong with one host. Text has one line for the cause, then lines for the next step.
type Problem struct{ Where, Text string }

// List is an error that lists problems under a headline.
type List struct {
	Headline string
	Problems []Problem
}

func (e *List) Error() string {
	width := 0
	for _, p := range e.Problems {
		width = max(width, len(p.Where))
	}
	var b strings.Builder
	b.WriteString(e.Headline + "\n")
	for _, p := range e.Problems {
		where := p.Where
		for line := range strings.SplitSeq(p.Text, "\n") {
			fmt.Fprintf(&b, "\n  %-*s  %s", width, where, line)
			where = ""
		}
	}
	return b.String()
}

// UnfinishedError reports that steps failed on some hosts. The other hosts continued as far as possible.
type UnfinishedError struct{ List }

type permanentError struct{ error }

// Permanent marks an error that a retry cannot fix.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether an error comes from Permanent or Refuse.
func IsPermanent(err error) bool {
	_, is := errors.AsType[permanentError](err)
	return is
}

// Refuse returns a permanent error for a command that stops before it changes anything.
func Refuse(cause, next string) error {
	return Permanent(errors.New(cause + ". Nothing was changed.\n" + next))
}

// FirstLine returns an error's cause without its next step, or "" for nil.
func FirstLine(err error) string {
	if err == nil {
		return ""
	}
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
