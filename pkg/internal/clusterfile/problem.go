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
	list    []error
	dropped int
}

func (p *problems) addf(origin, format string, args ...any) {
	if len(p.list) == maxProblems {
		p.dropped++
		return
	}
	p.list = append(p.list, errors.New(located(origin, fmt.Sprintf(format, args...))))
}

func (p *problems) add(origin string, err error) {
	if err != nil {
		p.addf(origin, "%v", err)
	}
}

func (p *problems) err() error {
	if p.dropped > 0 {
		return fmt.Errorf("%w\nand %d more", errors.Join(p.list...), p.dropped)
	}
	return errors.Join(p.list...)
}

func located(origin, message string) string {
	if origin == "" {
		return message
	}
	return origin + ": " + message
}
