package cluster

import (
	"fmt"
	"strings"
)

// problem is what is wrong with one host: a line on the cause, then lines on the next step.
type problem struct{ where, text string }

// hostProblems is an error that lists problems under a headline.
type hostProblems struct {
	headline string
	problems []problem
}

func (e *hostProblems) Error() string {
	width := 0
	for _, p := range e.problems {
		width = max(width, len(p.where))
	}
	var b strings.Builder
	b.WriteString(e.headline + "\n")
	for _, p := range e.problems {
		where := p.where
		for line := range strings.SplitSeq(p.text, "\n") {
			fmt.Fprintf(&b, "\n  %-*s  %s", width, where, line)
			where = ""
		}
	}
	return b.String()
}

func loginProblems(machines []*machine) []problem {
	var problems []problem
	for _, m := range machines {
		if m.err != nil {
			problems = append(problems, problem{m.Address, m.err.Error()})
		}
	}
	return problems
}

func noControlPlane(tried []*machine) error {
	return &hostProblems{"No control plane can be reached.", loginProblems(tried)}
}

func firstLine(err error) string {
	if err == nil {
		return ""
	}
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
