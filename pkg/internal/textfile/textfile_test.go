package textfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTextDecodesTheSameInEveryEncoding(t *testing.T) {
	for saved, want := range map[string]string{
		"":                                 "",
		"\ufeff":                           "",
		"\xff\xfe":                         "",
		"ü\r\n":                            "ü\r\n",
		"\ufeffü\ufffd":                    "ü\ufffd",
		"\xff\xfe\xfc\x00\x3d\xd8\x00\xde": "ü😀",
		"\xfe\xff\x00\xfc\xd8\x3d\xde\x00": "ü😀",
	} {
		text, err := DecodeUTF8("f", []byte(saved))
		require.NoError(t, err, "%q", saved)
		require.Equal(t, want, string(text))
	}
}

func TestNoEncodingIsGuessedAndNoCharacterIsReplaced(t *testing.T) {
	for saved, want := range map[string]string{
		"a\x00\n\x00":                   "f:1: this line has a zero byte",
		"\x00a\x00\n":                   "f:1: this line has a zero byte",
		"\xff\xfe\x00\x00a\x00\x00\x00": "f:1: this line has a zero byte",
		"\xff\xfea\x00\n\x00b":          "f:2: this line is not valid UTF-16",
		"\xff\xfe\x3d\xd8a\x00":         "f:1: this line is not valid UTF-16",
		"\ufffd\r\n\rcaf\xe9":           "f:3: this line is not valid UTF-8",
		"\ufeffcaf\xe9":                 "f:1: this line is not valid UTF-8",
	} {
		_, err := DecodeUTF8("f", []byte(saved))
		require.ErrorContains(t, err, want, "%q", saved)
		require.ErrorContains(t, err, "save the file as UTF-8")
	}
}

func TestNonUTF8BytesAreKeptWhereFormatAllows(t *testing.T) {
	text, err := Decode("f", []byte("\ufeff# caf\xe9"))
	require.NoError(t, err)
	require.Equal(t, "# caf\xe9", string(text))
	text, err = ToUTF8WithoutBOM([]byte("a\x00\xe9"))
	require.NoError(t, err)
	require.Equal(t, "a\x00\xe9", string(text))
}
