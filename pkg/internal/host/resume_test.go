//go:build linux

package host

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

const debianSFTPServer = "/usr/lib/openssh/sftp-server"

// newBlob returns a resumable file of random bytes, which are never all in memory.
func newBlob(t testing.TB, path string, size int64) File {
	t.Helper()
	content := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	return File{
		Path: path, Mode: 0o640, Size: size, SHA256: digestOf(t, content()), Resumable: true,
		Open: func() (io.ReadCloser, error) { return io.NopCloser(content()), nil },
	}
}

func digestOf(t testing.TB, content io.Reader) string {
	t.Helper()
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	require.NoError(t, err)
	return hex.EncodeToString(sum.Sum(nil))
}

// withReadHook returns the file with a source that calls act each time that it has been read up to offset.
func withReadHook(file File, offset int64, act func()) File {
	open := file.Open
	file.Open = func() (io.ReadCloser, error) {
		content, err := open()
		return io.NopCloser(io.MultiReader(io.LimitReader(content, offset), onRead(act), content)), err
	}
	return file
}

type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

// requireWritten checks a file's content and mode, and that no temporary file is left beside it.
func requireWritten(t testing.TB, file File) {
	t.Helper()
	written, err := os.Open(file.Path)
	require.NoError(t, err)
	defer written.Close()
	require.Equal(t, file.SHA256, digestOf(t, written))
	info, err := written.Stat()
	require.NoError(t, err)
	require.Equal(t, file.Mode, info.Mode())
	left, err := filepath.Glob(tempPath(file.Path, "*"))
	require.NoError(t, err)
	require.Empty(t, left)
}

// remoteHost is a host behind a faultyProxy.
type remoteHost struct {
	Host
	dir   string
	proxy *faultyProxy
}

func newRemoteHost(t testing.TB, d *Dialer, options sshdOptions) remoteHost {
	t.Helper()
	isolateHome(t)
	s := newSSHD(t, options)
	if _, err := os.Stat(os.Getenv(packagesDirEnvVar) + debianSFTPServer); err != nil {
		require.Empty(t, os.Getenv(packagesDirEnvVar), "needs %s", debianSFTPServer)
		t.Skipf("needs %s; see docs/ssh.md", debianSFTPServer)
	}
	proxy := newFaultyProxy(t, s)
	if proxy.login.Password = options.password; options.sudoers != "" {
		proxy.login.User = "ops"
	}
	return remoteHost{dial(t, d, proxy.login), s.dir, proxy}
}

// replaceServer replaces sftp-server with a script, in this sshd's own mount namespace. The
// script finds the real one as "$real". The function that it returns counts the script's starts.
func (r remoteHost) replaceServer(t *testing.T, script string, mode fs.FileMode) (starts func() int) {
	t.Helper()
	log := writeFile(t, r.dir+"/starts", "")
	path := writeFile(t, r.dir+"/server", "#!/bin/sh\necho >>"+log+"; real="+r.dir+"/real\n"+script+"\n")
	require.NoError(t, os.Chmod(path, mode))
	require.NoError(t, r.Run(t.Context(), Script(`cp "$2" "$3"; mount --bind "$1" "$2"`, path, debianSFTPServer, r.dir+"/real")))
	return func() int {
		data, _ := os.ReadFile(log)
		return len(data)
	}
}

// sentFraction runs some work, and returns the bytes that it sent as a fraction of a file's size.
func (r remoteHost) sentFraction(file File, work func()) float64 {
	before := r.proxy.sent.Load()
	work()
	return float64(r.proxy.sent.Load()-before) / float64(file.Size)
}

// interrupt writes a file, and disconnects when 90% of its size has been sent.
func (r remoteHost) interrupt(t testing.TB, file File) {
	t.Helper()
	r.proxy.disconnectAt.Store(r.proxy.sent.Load() + file.Size*9/10)
	require.ErrorIs(t, r.Write(t.Context(), file), ErrConnectionLost)
	require.NoFileExists(t, file.Path)
}

func TestInterruptedUploadResumes(t *testing.T) {
	// At most 12 MiB (4 SSH sessions with 3 chunks each) are sent but unconfirmed, which is under 15% of this size.
	blob := newBlob(t, "", 84<<20+123)
	const withPassword = "ops ALL=(ALL) ALL"
	for name, test := range map[string]struct {
		sshdOptions
		killed bool
	}{
		"a lost connection":    {},
		"a killed run":         {killed: true},
		"sudo with a password": {sshdOptions{sudoers: withPassword, password: specialCharsPassword}, true},
		"one session":          {sshdOptions: sshdOptions{config: "MaxSessions 1"}},
		"requiretty, tcsh with startup output and few sessions": {sshdOptions: sshdOptions{
			config: "MaxSessions 3", sudoers: "Defaults requiretty\n" + withPassword, password: "yes", shell: "/usr/bin/tcsh",
			files: map[string]string{"home/.cshrc": "echo Welcome\n"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r, file := newRemoteHost(t, newDialer(t), test.sshdOptions), blob
			file.Path = r.dir + "/it's new/blob"
			var skipped int64
			file.OnSkip = func(bytes int64) { skipped += bytes }
			total := r.sentFraction(file, func() {
				r.interrupt(t, file)
				partial, err := os.Stat(tempPath(file.Path, file.SHA256))
				require.NoError(t, err)
				require.Equal(t, fs.FileMode(0o600), partial.Mode())
				require.Zero(t, partial.Sys().(*syscall.Stat_t).Uid, "only root may read or change it")
				if test.killed {
					require.NoError(t, r.Close())
					r.Host = dial(t, newDialer(t), r.proxy.login)
				}
				require.NoError(t, r.Write(t.Context(), file))
			})
			requireWritten(t, file)
			require.Less(t, total-1, 0.15, "the fraction that was sent twice")
			require.Greater(t, skipped, file.Size*7/10)
		})
	}
}

func TestAnUploadThatIsCancelledResumes(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, r.Write(ctx, withReadHook(file, file.Size-chunkBytes, cancel)), context.Canceled)
	require.NoError(t, r.Run(t.Context(), Cmd("true"))) // The proxy has now counted the bytes that were still queued.
	require.Less(t, r.sentFraction(file, func() { require.NoError(t, r.Write(t.Context(), file)) }), 0.9, "at most 12 of the 15 MiB were unconfirmed")
	requireWritten(t, file)
}

func TestOnlyALargeResumableFileUsesSFTPAndOverSeveralSessions(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{config: "Subsystem sftp /bin/false"})
	starts := r.replaceServer(t, `exec "$real"`, 0o755)
	small, plain := newBlob(t, r.dir+"/small", resumableBytes-1), newBlob(t, r.dir+"/plain", resumableBytes)
	plain.Resumable = false
	require.NoError(t, r.Write(t.Context(), small, plain))
	require.Zero(t, starts())

	before, after := NewFile(r.dir+"/before", 0o600, []byte("a")), NewFile(r.dir+"/after", 0o600, []byte("b"))
	large := withReadHook(newBlob(t, r.dir+"/large", resumableBytes), chunkBytes, func() {
		require.Eventually(t, func() bool { return starts() == sessionsPerFile }, 20*time.Second, time.Millisecond)
		require.FileExists(t, before.Path)
		require.NoFileExists(t, after.Path)
	})
	require.NoError(t, r.Write(t.Context(), before, large, after))
	for _, file := range []File{small, plain, before, large, after} {
		requireWritten(t, file)
	}
}

func TestUploadsShareTheOnlySSHSessionThatTheLockDoesNotUse(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{config: "MaxSessions 2"})
	unlock, err := Lock(t.Context(), r, r.dir+"/lock", "us")
	require.NoError(t, err)
	defer unlock()
	files := []File{newBlob(t, r.dir+"/a", resumableBytes), newBlob(t, r.dir+"/b", resumableBytes+1)}
	require.NoError(t, WriteAll(t.Context(), r, files))
	for _, file := range files {
		requireWritten(t, file)
	}
}

func TestUploadFallsBackWhenSFTPFails(t *testing.T) {
	for name, test := range map[string]struct {
		script string
		mode   fs.FileMode
	}{
		"it is missing":        {mode: 0o644},
		"it exits":             {script: "exit 1"},
		"it prints text":       {script: `echo Welcome; exec "$real"`},
		"it hangs immediately": {script: "exec sleep 600"},
		"it hangs later":       {script: `{ dd bs=64K count=4 status=none; sleep 600; } | "$real"`},
		"it stops too soon":    {script: `dd bs=64K count=4 status=none | "$real"`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRemoteHost(t, &Dialer{ReadTimeout: 1500 * time.Millisecond}, sshdOptions{config: "MaxSessions 20"})
			starts := r.replaceServer(t, test.script, cmp.Or(test.mode, 0o755))
			file := newBlob(t, r.dir+"/blob", resumableBytes)
			require.NoError(t, r.Write(t.Context(), file))
			requireWritten(t, file)
			require.Equal(t, test.script != "", starts() > 0)
			require.True(t, r.Host.(sshHost).uploads.noSFTP.Load(), "the next file does not try again")
		})
	}
}

func TestSFTPServerThatWakesAfterTheUploadLeavesNoPartialFile(t *testing.T) {
	r := newRemoteHost(t, &Dialer{ReadTimeout: 1500 * time.Millisecond}, sshdOptions{config: "MaxSessions 20"})
	wake, exits := r.dir+"/wake", writeFile(t, r.dir+"/exits", "")
	// The server gets its first request at once, and the request that opens the file only when the test allows it.
	starts := r.replaceServer(t, `{ dd bs=64K count=1 status=none; until [ -e `+wake+` ]; do sleep 0.1; done; cat; } | "$real"; echo >>`+exits, 0o755)
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	require.NoError(t, r.Write(t.Context(), file))
	writeFile(t, wake, "")
	require.Eventually(t, func() bool {
		lines, _ := os.ReadFile(exits)
		return len(lines) == starts()
	}, time.Minute, 10*time.Millisecond)
	requireWritten(t, file)
}

func TestUploadStartsAgainIfItsPartialFileIsDeleted(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	remove := sync.OnceFunc(func() { require.NoError(t, os.Remove(tempPath(file.Path, file.SHA256))) })
	require.NoError(t, r.Write(t.Context(), withReadHook(file, 0, remove)))
	requireWritten(t, file)
	require.False(t, r.Host.(sshHost).uploads.noSFTP.Load())
}

func TestOnlyMissingChunksAreSent(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	content, err := file.Open()
	require.NoError(t, err)
	data, err := io.ReadAll(content)
	require.NoError(t, err)
	clear(data[2*chunkBytes : 3*chunkBytes])
	data[7*chunkBytes]++
	writeFile(t, tempPath(file.Path, file.SHA256), string(data[:len(data)-1]))
	writeFile(t, tempPath(file.Path, "ABCDEFGH"), "of other content")

	sentFraction := r.sentFraction(file, func() { require.NoError(t, r.Write(t.Context(), file)) })
	require.InDelta(t, 3*chunkBytes, sentFraction*resumableBytes, chunkBytes/10, "a hole, a wrong byte and a short end")
	requireWritten(t, file)
}

func TestAFileWithTheWrongDigestIsSentAgainOnce(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	partial := tempPath(file.Path, file.SHA256)
	var attempts, faults atomic.Int32
	// An extra byte at the end cannot be overwritten by a write that is still in progress.
	corrupting := withReadHook(file, file.Size, func() {
		if attempts.Add(1); faults.Add(-1) >= 0 {
			require.NoError(t, os.Truncate(partial, file.Size+1))
		}
	})

	faults.Store(9)
	require.ErrorContains(t, r.Write(t.Context(), corrupting), "write "+file.Path+": checksum mismatch after upload")
	require.EqualValues(t, 2, attempts.Swap(0))
	require.NoFileExists(t, partial)
	require.NoFileExists(t, file.Path)

	faults.Store(1)
	require.NoError(t, r.Write(t.Context(), corrupting))
	require.EqualValues(t, 2, attempts.Load())
	requireWritten(t, file)
}

func TestFileCommittedByALostConnectionIsNotSentAgain(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file := newBlob(t, r.dir+"/blob", resumableBytes)
	whole := file
	whole.Path = tempPath(file.Path, file.SHA256)
	require.NoError(t, Local().Write(t.Context(), whole))
	committing := withReadHook(file, 0, func() { require.NoError(t, os.Rename(whole.Path, file.Path)) })
	require.Less(t, r.sentFraction(file, func() { require.NoError(t, r.Write(t.Context(), committing)) }), 0.01)
	requireWritten(t, file)
}

func TestASourceThatFailsIsReported(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	file, corrupt := newBlob(t, r.dir+"/blob", resumableBytes), errors.New("corrupt")
	open := file.Open
	file.Open = func() (io.ReadCloser, error) {
		content, err := open()
		return io.NopCloser(iotest.DataErrReader(io.MultiReader(content, iotest.ErrReader(corrupt)))), err
	}
	require.ErrorIs(t, r.Write(t.Context(), file), corrupt)
	require.NoFileExists(t, file.Path)
}

func TestFullDiskIsReportedAndLeavesNoPartialFile(t *testing.T) {
	r := newRemoteHost(t, newDialer(t), sshdOptions{})
	dir := r.dir + "/disk"
	require.NoError(t, r.Run(t.Context(), Script(`mkdir "$1"; mount -t tmpfs -o size=5m none "$1"`, dir)))
	err := r.Write(t.Context(), newBlob(t, dir+"/blob", resumableBytes))
	require.ErrorContains(t, err, "write "+dir+"/blob: ")
	require.ErrorContains(t, err, "No space left on device")
	left, err := Output(t.Context(), r, Cmd("ls", "-A", dir))
	require.NoError(t, err)
	require.Empty(t, strings.TrimSpace(string(left)))
}
