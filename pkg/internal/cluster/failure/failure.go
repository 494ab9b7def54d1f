// Package failure has the errors that commands print, and that decide their exit status.
package failure

import (
	"errors"
	"fmt"
	"strings"
)

// Problem is what is wrong with one host: a line on the cause, then lines on the next step.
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

// UnfinishedError says that steps failed on some hosts, and that the others went as far as they could.
type UnfinishedError struct{ List }

type permanentError struct{ error }

// Permanent marks an error that no retry will get past.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether an error comes from Permanent or Refuse.
func IsPermanent(err error) bool {
	_, is := errors.AsType[permanentError](err)
	return is
}

// Refuse returns the permanent error of a command that has changed nothing.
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
