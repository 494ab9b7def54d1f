//go:build linux

package host

import (
	"context"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheTerminalHidesSecretsAndIsRestored(t *testing.T) {
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer null.Close()
	require.Nil(t, NewTerminalPrompter(null, io.Discard))

	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer keyboard.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer tty.Close()
	echoes := func() bool {
		state, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
		return err == nil && state.Lflag&unix.ECHO != 0
	}
	whenEchoIsOff := func(act func()) {
		for echoes() {
			time.Sleep(time.Millisecond)
		}
		act()
	}
	prompter := NewTerminalPrompter(tty, io.Discard)

	fmt.Fprint(keyboard, "Yes\n\n")
	for _, want := range []bool{true, false} {
		trusted, err := prompter.Confirm(t.Context(), "Trust it?")
		require.NoError(t, err)
		require.Equal(t, want, trusted)
	}

	go whenEchoIsOff(func() { fmt.Fprintln(keyboard, specialCharsPassword) })
	secret, err := prompter.Secret(t.Context(), "Password")
	require.NoError(t, err)
	require.Equal(t, specialCharsPassword, secret)

	ctx, interrupt := context.WithCancel(t.Context())
	go whenEchoIsOff(interrupt)
	_, err = prompter.Secret(ctx, "Password")
	require.ErrorIs(t, err, context.Canceled)
	require.True(t, echoes())
}
