package nodetest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// FreePort returns a TCP port that nothing listens on. Until the test ends, a bound socket keeps the kernel from giving
// that port to anything else. The test can still listen there, because both sockets have SO_REUSEADDR.
func FreePort(t testing.TB) uint16 {
	t.Helper()
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(socket) })
	require.NoError(t, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	require.NoError(t, unix.Bind(socket, &unix.SockaddrInet4{}))
	address, err := unix.Getsockname(socket)
	require.NoError(t, err)
	return uint16(address.(*unix.SockaddrInet4).Port)
}
