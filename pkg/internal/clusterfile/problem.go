package clusterfile

import (
	"errors"
	"fmt"
)

// maxProblems limits the output when one mistake is repeated for every host.
const maxProblems = 50

// Warning describes a setting in a Clusterfile that is accepted but has no effect.
type Warning struct {
	// Location is where the setting is, as "Clusterfile:14".
	Location string
	Message  string
}

func (w Warning) String() string { return withLocation(w.Location, w.Message) }

// problems collects errors, so that the user sees all of them at once.
type problems struct {
	list []error
	// seen deduplicates errors that an address range or a YAML alias repeats.
	seen map[string]bool
}

func (p *problems) addf(location, format string, args ...any) {
	message := withLocation(location, fmt.Sprintf(format, args...))
	if p.seen[message] || p.isFull() {
		return
	}
	if p.seen == nil {
		p.seen = map[string]bool{}
	}
	p.seen[message] = true
	p.list = append(p.list, errors.New(message))
	if p.isFull() {
		p.list = append(p.list, fmt.Errorf("stopped after %d problems", maxProblems))
	}
}

func (p *problems) isFull() bool { return len(p.list) >= maxProblems }

func (p *problems) add(location string, err error) {
	if err != nil {
		p.addf(location, "%v", err)
	}
}

func (p *problems) err() error {
	return errors.Join(p.list...)
}

func withLocation(location, message string) string {
	if location == "" {
		return message
	}
	return location + ": " + message
}
