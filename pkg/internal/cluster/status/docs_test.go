package status

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTroubleshootingPageListsEveryCode(t *testing.T) {
	// Go cannot list the constants of a type at run time, so they are read from the source.
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	var declared []string
	for _, source := range sources {
		if !strings.HasSuffix(source, "_test.go") {
			declared = append(declared, findSubmatchesInFile(t, source, `\bCode += "(\w+)"`)...)
		}
	}
	require.Contains(t, declared, string(NodeNotReady))

	// Only the table of codes has three columns: the code, its meaning and what to do.
	documented := findSubmatchesInFile(t, "../../../../docs/troubleshooting.md", "(?m)^\\| `(\\w+)` \\| [^|\\n]+ \\| [^|\\n]+ \\|$")
	require.ElementsMatch(t, declared, documented, "each code needs one row in docs/troubleshooting.md")
}

// findSubmatchesInFile returns the first group of each match of the pattern.
func findSubmatchesInFile(t *testing.T, file, pattern string) []string {
	t.Helper()
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}
