// Package stepid has the stable ids of steps, stages and the lines of a plan.
package stepid

// ID is what scripts and tests match. A released one is never renamed, nor used for other work.
type ID string

// Name is an id with its text. The text is for people: it may be reworded, so nothing may match it.
type Name struct {
	ID   ID
	Text string
}

// Named pairs an id with its display text.
func (id ID) Named(text string) Name { return Name{ID: id, Text: text} }

// String is the form for logs and errors: "[promote-etcd-learner] promote etcd learner".
func (n Name) String() string { return "[" + string(n.ID) + "] " + n.Text }
