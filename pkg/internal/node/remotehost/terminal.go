package remotehost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/remote"
)

// A background process may keep the terminal open after the shell has exited. The rest of the output is read until it
// pauses for drainPause, but for at most maxDrainReads, which is more than a terminal buffers.
const (
	drainPause    = 100 * time.Millisecond
	maxDrainReads = 64
)

// terminal is the master of a pseudo-terminal. github.com/creack/pty would put it in blocking mode, in which neither a
// deadline nor Close ends a read.
type terminal struct{ *os.File }

func openTerminal() (master terminal, slave *os.File, err error) {
	if master.File, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return master, nil, err
	}
	var number uint32
	err = master.control(func(fd int) (err error) {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
		return cmp.Or(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	})
	if err == nil {
		slave, err = os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		_ = master.Close()
	}
	return master, slave, err
}

func (t terminal) control(call func(fd int) error) error {
	raw, err := t.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = call(int(fd)) })
	return cmp.Or(controlErr, err)
}

// readAvailable reads without waiting, and ignores the deadline.
func (t terminal) readAvailable(buffer []byte) (n int, err error) {
	err = t.control(func(fd int) (err error) {
		n, err = unix.Read(fd, buffer)
		return err
	})
	return max(n, 0), err
}

// resize fails only for a terminal that is closed.
func (t terminal) resize(size remote.WindowSize) {
	_ = t.control(func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Columns})
	})
}

// keyboard is a terminal's input. Closing it types the end-of-file character.
type keyboard struct{ io.Writer }

func (k keyboard) Close() error {
	_, err := k.Write([]byte{'D' & 0x1f})
	return err
}

func runWithTerminal(ctx context.Context, cmd *exec.Cmd, size remote.WindowSize, input io.Reader, out *remote.Sender) error {
	master, slave, err := openTerminal()
	if err != nil {
		return fmt.Errorf("open a pseudo-terminal: %w", err)
	}
	defer master.Close()
	master.resize(size)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = slave, slave, slave, true
	err = cmd.Start()
	if _ = slave.Close(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = master.Close() })()
	go remote.ReceiveInput(input, keyboard{master}, master.resize)
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		_ = master.SetReadDeadline(time.Now().Add(drainPause))
	}()
	master.copyOutput(out.Stdout(), func() bool { return len(exited) > 0 })
	return exitError(<-exited)
}

func (t terminal) copyOutput(to io.Writer, hasExited func() bool) {
	buffer := make([]byte, 16<<10)
	for remaining := maxDrainReads; remaining > 0; {
		if hasExited() { // The deadline is set again, because a slow link may have delayed this read.
			remaining--
			_ = t.SetReadDeadline(time.Now().Add(drainPause))
		}
		n, err := t.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) { // On a busy host, the deadline can pass before the read has begun.
			n, err = t.readAvailable(buffer)
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
