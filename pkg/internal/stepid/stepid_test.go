package stepid

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Constant names are unique, so this also proves that the ids are unique.
func TestEachIDIsItsConstantInKebabCase(t *testing.T) {
	source, err := os.ReadFile("ids.go")
	require.NoError(t, err)
	constants := regexp.MustCompile(`(?m)^\t(\w+) +ID = "([a-z]+(?:-[a-z]+)*)"$`).FindAllStringSubmatch(string(source), -1)
	require.Len(t, constants, strings.Count(string(source), "="), "an id is not in kebab case, or has no type")
	for _, constant := range constants {
		require.Equal(t, strings.ToLower(constant[1]), strings.ReplaceAll(constant[2], "-", ""))
	}
}
