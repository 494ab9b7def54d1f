package remote

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBadRequestsAreRejected(t *testing.T) {
	for request, cause := range map[string]string{
		`{}`:                                  "exactly one action",
		`{"shell":{},"journal":{}}`:           "exactly one action",
		`{"journal":{"tail":-1}}`:             "must not be negative",
		`{"journal":{"units":["../a"]}}`:      "not the name of a systemd unit",
		`{"journal":{"boot":1}}`:              `unknown field "boot"`,
		`{"shell":{"command":["a\u0000"]}}`:   "NUL",
		`{"shell":{"terminal":{"type":" "}}}`: "not a terminal type",
		`{"shell":{"command":["` + strings.Repeat("a", MaxCommandBytes+1) + `"]}}`: "longer than the limit",
		strings.Repeat(" ", maxPayload+1):                                          "the limit is",
	} {
		var stream bytes.Buffer
		require.NoError(t, NewSender(&stream, nil).send(requestFrame, []byte(request)))
		_, err := ReadRequest(&stream)
		require.ErrorContains(t, err, cause)
	}
}

func TestOutputWithoutAnExitIsNoSuccess(t *testing.T) {
	var stream bytes.Buffer
	_, err := io.WriteString(NewSender(&stream, nil).Stdout(), "half")
	require.NoError(t, err)
	require.ErrorIs(t, receiveOutput(&stream, io.Discard, io.Discard), ErrConnectionLost)
}

func TestANodesErrorCannotControlTheTerminal(t *testing.T) {
	require.EqualError(t, Exit{Error: "\x1b[2Jgrüß\r\n"}.Err(), "?[2Jgrüß?\n")
}
