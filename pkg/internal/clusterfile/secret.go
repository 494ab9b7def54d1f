package clusterfile

import (
	"fmt"
	"io"
)

const secretPlaceholder = "(hidden)"

// Secret is text that must not be printed or stored. Only string(s) returns the text.
type Secret string

func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return secretPlaceholder
}

// Format hides the text for the verbs that do not call String, such as %d and %#v.
func (s Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, s.String()) }

// MarshalText hides the text from JSON, YAML and structured logs.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
