//go:build e2e && linux

package node

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
)

// namespace is an isolated network namespace with its own /run, /etc and /var/lib. It is removed when the test
// process exits.
type namespace struct {
	t   *testing.T
	pid string
}

func newNamespace(t *testing.T) namespace {
	t.Helper()
	initProcess := exec.Command("cat")
	// Go makes every mount private when it unshares them.
	initProcess.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	stdin, err := initProcess.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, initProcess.Start(), "this test needs root")
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = initProcess.Wait()
	})
	ns := namespace{t, strconv.Itoa(initProcess.Process.Pid)}
	for _, dir := range []string{"/run", "/etc", "/var/lib"} {
		ns.run("mount -t tmpfs tmpfs " + dir)
	}
	ns.run("ip link set lo up")
	return ns
}

func (ns namespace) command(args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--target", ns.pid, "--net", "--mount"}, args...)...)
}

// run splits the line at spaces and returns the command's output.
func (ns namespace) run(line string) string {
	ns.t.Helper()
	out, err := ns.command(strings.Fields(line)...).CombinedOutput()
	require.NoError(ns.t, err, "%s: %s", line, out)
	return string(out)
}

// start runs a program with only the given capabilities. stop requires that it then exits cleanly.
func (ns namespace) start(capabilities string, args ...string) (stop func()) {
	ns.t.Helper()
	cmd := ns.command(append([]string{"setpriv", "--pdeathsig=KILL", "--bounding-set=-all," + capabilities}, args...)...)
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	require.NoError(ns.t, cmd.Start())
	stop = func() {
		if cmd.ProcessState != nil {
			return
		}
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil || ns.t.Failed() {
			ns.t.Errorf("%s: %v\n%s", args, err, &log)
		}
	}
	ns.t.Cleanup(stop)
	return stop
}

// spawn runs a third-party program, and kills it when the test ends.
func (ns namespace) spawn(args ...string) *os.Process {
	ns.t.Helper()
	cmd := ns.command(append([]string{"setpriv", "--pdeathsig=KILL"}, args...)...)
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	require.NoError(ns.t, cmd.Start())
	ns.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); ns.t.Failed() {
			ns.t.Logf("%s\n%s", args, &log)
		}
	})
	return cmd.Process
}

// openInNamespace calls open on a thread in the namespace. The socket stays in that namespace.
func openInNamespace[T any](ns namespace, open func() (T, error)) (socket T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var original, target netns.NsHandle
		if original, err = netns.Get(); err != nil {
			return
		}
		defer original.Close()
		if target, err = netns.GetFromPath(ns.netPath()); err != nil {
			return
		}
		defer target.Close()
		if err = netns.Set(target); err != nil {
			return
		}
		socket, err = open()
		if netns.Set(original) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return socket, err
}

func (ns namespace) netPath() string { return "/proc/" + ns.pid + "/ns/net" }

func (ns namespace) dial(network, address string) (net.Conn, error) {
	return openInNamespace(ns, func() (net.Conn, error) { return net.DialTimeout(network, address, 3*time.Second) })
}

func (ns namespace) dialContext(_ context.Context, network, address string) (net.Conn, error) {
	return ns.dial(network, address)
}

func (ns namespace) serve(address string, handle func(net.Conn)) {
	ns.t.Helper()
	listener, err := openInNamespace(ns, func() (net.Listener, error) { return net.Listen("tcp4", address) })
	require.NoError(ns.t, err)
	ns.t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// forward proxies an address in the namespace to one on the test's own loopback.
func (ns namespace) forward(address, to string) {
	ns.serve(address, func(conn net.Conn) {
		if server, err := net.Dial("tcp", to); err == nil {
			go func() {
				_, _ = io.Copy(server, conn)
				_ = server.Close()
			}()
			_, _ = io.Copy(conn, server)
		}
	})
}

// path returns the path by which the test can access a file in the namespace.
func (ns namespace) path(file string) string { return "/proc/" + ns.pid + "/root" + file }

// write writes a file in one of the namespace's private directories.
func (ns namespace) write(file, text string) {
	ns.t.Helper()
	require.NoError(ns.t, os.MkdirAll(filepath.Dir(ns.path(file)), 0o755))
	require.NoError(ns.t, os.WriteFile(ns.path(file), []byte(text), 0o644))
}
