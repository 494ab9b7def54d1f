//go:build linux

package host

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// blockingCommand returns a command that never exits, and calls fault once it runs.
func blockingCommand(fault func()) Command {
	cmd := Script(`echo; exec sleep 600`)
	cmd.Stdout = onWrite(fault)
	return cmd
}

func TestReconnectsAfterALostConnection(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{})
	proxy := newFaultyProxy(t, s)
	h := dial(t, &Dialer{ReconnectTimeout: 2 * time.Second}, proxy.login)

	require.ErrorIs(t, h.Run(t.Context(), blockingCommand(proxy.disconnect)), ErrConnectionLost)
	require.NoError(t, h.Run(t.Context(), Cmd("true")))
	proxy.disconnect()
	require.NoError(t, h.Run(t.Context(), Cmd("true")), "a disconnect between two calls is not an error")

	file := NewFile(s.dir+"/big", 0o600, make([]byte, 2*uploadBatchBytes))
	broken := file
	broken.Open = func() (io.ReadCloser, error) {
		content, err := file.Open()
		return io.NopCloser(io.TeeReader(content, onWrite(proxy.disconnect))), err
	}
	require.ErrorIs(t, h.Write(t.Context(), broken), ErrConnectionLost)
	require.NoFileExists(t, file.Path)
	require.NoError(t, h.Write(t.Context(), file))

	proxy.rejecting.Store(true)
	proxy.disconnect()
	time.AfterFunc(300*time.Millisecond, func() { proxy.rejecting.Store(false) })
	require.NoError(t, h.Run(t.Context(), Cmd("true")))

	proxy.rejecting.Store(true)
	proxy.disconnect()
	err := h.Run(t.Context(), Cmd("true"))
	require.True(t, isUnreachable(err), err)
	require.ErrorContains(t, err, "after 2s")
	require.NotErrorIs(t, err, ErrConnectionLost)
	proxy.rejecting.Store(false)
	require.NoError(t, h.Run(t.Context(), Cmd("true")))

	require.NoError(t, h.Close())
	require.ErrorIs(t, h.Run(t.Context(), Cmd("true")), net.ErrClosed)
}

// The spare session is an SSH session that a connection opens in advance, to save the next command a round trip.
func TestASpareSessionThatHasEndedIsReplaced(t *testing.T) {
	isolateHome(t)
	h := dial(t, newDialer(t), newSSHD(t, sshdOptions{}).login())
	c, err := h.(sshHost).reconnector.get(t.Context())
	require.NoError(t, err)
	require.Eventually(t, func() bool { return c.spareSession.Load() != nil }, 20*time.Second, time.Millisecond)
	require.NoError(t, c.spareSession.Load().Close())

	cat := Cmd("cat")
	cat.Stdin = strings.NewReader("whole")
	out, err := Output(t.Context(), h, cat)
	require.NoError(t, err)
	require.Equal(t, "whole", string(out))
	require.True(t, c.isAlive())
}

func TestBusySSHDIsRetried(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{config: "MaxStartups 1"})
	other, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.port))
	require.NoError(t, err)
	go func() {
		defer other.Close()
		for t.Context().Err() == nil && !strings.Contains(s.log(), "past MaxStartups") {
			time.Sleep(time.Millisecond)
		}
	}()
	dial(t, newDialer(t), s.login())
	require.Contains(t, s.log(), "past MaxStartups")
}

func TestAHostThatHangsTimesOut(t *testing.T) {
	isolateHome(t)
	proxy := newFaultyProxy(t, newSSHD(t, sshdOptions{}))
	d := &Dialer{ReadTimeout: 1500 * time.Millisecond}
	h := dial(t, d, proxy.login)
	require.NoError(t, h.Run(t.Context(), Cmd("sleep", "2")), "a command without output must not time out")

	err := h.Run(t.Context(), blockingCommand(func() { proxy.frozen.Store(true) }))
	require.ErrorIs(t, err, ErrConnectionLost)
	require.ErrorContains(t, err, "no response from the host for 1.5s")

	_, _, err = d.Dial(t.Context(), proxy.login)
	require.True(t, isUnreachable(err), err)
	require.ErrorContains(t, err, "no response from the host for 1.5s")
}

func TestALoginShellThatHangsTimesOut(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{config: "ForceCommand sleep 10"})
	d := &Dialer{ReadTimeout: time.Second}
	defer d.Close()
	_, _, err := d.Dial(t.Context(), s.login())
	require.ErrorContains(t, err, "login shell timed out after 4s") // four times ReadTimeout
}

func TestLockIsReacquiredAfterReconnectOrReportedLost(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{})
	proxy, path, lost := newFaultyProxy(t, s), s.dir+"/lock", make(chan error, 1)
	h := dial(t, newDialer(t), proxy.login)
	unlock, err := AcquireLock(t.Context(), h, path, "first", func(err error) { lost <- err })
	require.NoError(t, err)
	defer unlock()

	longAgo := time.Unix(1, 0)
	require.NoError(t, os.Chtimes(path, longAgo, longAgo))
	disconnectServer := proxy.disconnectClient()
	require.Eventually(t, func() bool { return strings.Count(s.log(), "Accepted") == 2 }, 20*time.Second, 10*time.Millisecond)
	disconnectServer()
	require.Eventually(t, func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() > 0 && info.ModTime().After(longAgo)
	}, 20*time.Second, 10*time.Millisecond)
	_, err = Lock(t.Context(), Local(), path, "second")
	require.Equal(t, &LockedError{Holder: "first"}, err)
	require.Empty(t, lost)

	proxy.rejecting.Store(true)
	proxy.disconnect()
	require.Eventually(t, func() bool {
		unlock, err := Lock(t.Context(), Local(), path, "second")
		if err == nil {
			unlock()
		}
		return err == nil
	}, 20*time.Second, 10*time.Millisecond)
	proxy.rejecting.Store(false)
	locked, _ := errors.AsType[*LockedError](<-lost)
	require.Equal(t, &LockedError{Holder: "second"}, locked, "even though the other holder has released it")
}
