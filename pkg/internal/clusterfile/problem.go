package clusterfile

import (
	"errors"
	"fmt"
)

// maxProblems keeps one mistake that is repeated for every host from filling the screen.
const maxProblems = 50

// Warning tells of something in a Clusterfile that is accepted but has no effect.
type Warning struct {
	Origin  string
	Message string
}

func (w Warning) String() string { return located(w.Origin, w.Message) }

// problems collects mistakes, so that the user sees all of them at once.
type problems struct {
	list []error
	// seen makes one mistake of what a range or an alias repeats.
	seen map[string]bool
}

func (p *problems) addf(origin, format string, args ...any) {
	message := located(origin, fmt.Sprintf(format, args...))
	if p.seen[message] || p.full() {
		return
	}
	if p.seen == nil {
		p.seen = map[string]bool{}
	}
	p.seen[message] = true
	p.list = append(p.list, errors.New(message))
	if p.full() {
		p.list = append(p.list, fmt.Errorf("stopped after %d problems", maxProblems))
	}
}

func (p *problems) full() bool { return len(p.list) >= maxProblems }

func (p *problems) add(origin string, err error) {
	if err != nil {
		p.addf(origin, "%v", err)
	}
}

func (p *problems) err() error {
	return errors.Join(p.list...)
}

func located(origin, message string) string {
	if origin == "" {
		return message
	}
	return origin + ": " + message
}
