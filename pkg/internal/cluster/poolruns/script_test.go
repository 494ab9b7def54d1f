package poolruns

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAScriptFromWindowsIsConverted(t *testing.T) {
	for _, text := range []string{"a\nb\n", "\xef\xbb\xbfa\r\nb\r\n", "\xff\xfea\x00\r\x00\n\x00b\x00\n\x00"} {
		converted, err := ReadScript("patch.sh", strings.NewReader(text))
		require.NoError(t, err)
		require.Equal(t, "a\nb\n", string(converted))
	}
}

func TestEmptyBinaryAndEndlessScriptsAreRefused(t *testing.T) {
	for text, want := range map[string]string{"\xef\xbb\xbf \r\n": "patch.sh is empty", "true\n\x7fELF\x00": "patch.sh:2: "} {
		_, err := ReadScript("patch.sh", strings.NewReader(text))
		require.ErrorContains(t, err, want)
	}
	_, err := ReadScript("patch.sh", rand.Reader)
	require.ErrorContains(t, err, "patch.sh has more than 256 KiB")
}
