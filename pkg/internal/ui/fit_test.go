package ui

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTextIsCutBetweenWords(t *testing.T) {
	require.Equal(t, "run --pool ...", Shorten("run --pool shop-1234", 19))
	require.Equal(t, "äääää...", Shorten("ääääääääää", 8))
	const lineWidth, maxLines, indent = 10, 3, "  "
	require.Equal(t, []string{" one two", `  \x1b[H`, "  and ..."},
		Wrap(" one\ntwo \x1b[H and the other words", lineWidth, maxLines, indent))
	for width, want := range map[int]string{30: "north, south, far-away-east", 25: "north, south and 1 more", 16: "north and 2 more", 15: "", -1: ""} {
		require.Equal(t, want, JoinWithin([]string{"north", "south", "far-away-east"}, width))
	}
}
