package script

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLargestReportFitsInATerminationMessageAndHidesTheOutput(t *testing.T) {
	s := New([]byte("true\n"))
	output := append(bytes.Repeat([]byte("password "), 1000), "end"...)
	encrypted, err := s.Encrypt(output)
	require.NoError(t, err)
	require.NotContains(t, string(encrypted), "password")
	for _, text := range []string{`"`, "<", "\x01", "\xff"} {
		message, err := Report{ExitStatus: new(int32(255)), Error: strings.Repeat(text, 5000), BootID: strings.Repeat("b", 36), Output: encrypted}.Marshal()
		require.NoError(t, err)
		require.LessOrEqual(t, len(message), maxReportSize)
		decrypted, err := s.Decrypt(ParseReport(string(message)).Output)
		require.NoError(t, err)
		require.Equal(t, output[len(output)-MaxOutput:], decrypted)
	}
	_, err = New(s.Text).Decrypt(encrypted)
	require.Error(t, err)
}

// A PoolRun's Kubernetes Secret has the script's text and the encryption key.
func TestAChangedSecretIsRefused(t *testing.T) {
	s := New([]byte("true\n"))
	require.NoError(t, s.Verify(s.Digest()))
	require.ErrorContains(t, Script{Text: []byte("false\n"), EncryptionKey: s.EncryptionKey}.Verify(s.Digest()), "does not match")
	require.ErrorContains(t, Script{Text: s.Text[1:], EncryptionKey: append(s.EncryptionKey, s.Text[0])}.Verify(s.Digest()), "33 bytes")
}

func TestAnUnknownReportIsAFailure(t *testing.T) {
	for _, message := range []string{"", "panic", `{"format":1}`, `{"format":2,"exitStatus":0}`} {
		require.Equal(t, Report{Error: "the node's report is not in format 1"}, ParseReport(message))
	}
}
