//go:build linux

package host

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
)

// packagesDirEnvVar names a directory into which openssh-server and sudo were unpacked, on a machine
// that does not have them installed.
const packagesDirEnvVar = "YURTADM_TEST_SSH_PACKAGES"

// startSSHD runs in namespaces of its own, so its users and sudoers are not the machine's.
const startSSHD = `dir=$1 packages=$2
mount -t proc proc /proc
mount -t overlay overlay -o "lowerdir=$dir/etc:/etc" /etc
[ -z "$packages" ] || mount -t overlay overlay -o "lowerdir=$packages/usr:/usr" /usr
for private in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $private; done
mount -t tmpfs -o noexec,size=4k tmpfs /tmp
mkdir /run/sshd
/usr/sbin/sshd -D -f "$dir/sshd_config" -E "$dir/log"`

// sshd is a real SSH server on loopback, with the users root and ops.
type sshd struct {
	dir     string
	port    int
	hostKey ssh.Signer
	// key is authorized for both users, and knownHosts has the server's ed25519 key.
	key, knownHosts string
}

type sshdOptions struct {
	config   string // overrides the defaults; DIR is replaced with the server's directory
	sudoers  string
	password string
	shell    string
	files    map[string]string
}

func newSSHD(t testing.TB, options sshdOptions) *sshd {
	t.Helper()
	packages := os.Getenv(packagesDirEnvVar)
	for _, program := range []string{"/usr/sbin/sshd", "/usr/bin/sudo", cmp.Or(options.shell, "/usr/bin/sudo")} {
		if _, err := os.Stat(packages + program); err != nil || os.Getuid() != 0 {
			require.Empty(t, packages, "needs root and %s", program)
			t.Skipf("needs root and %s; see docs/ssh.md", program)
		}
	}
	dir, err := os.MkdirTemp("/var/tmp", "sshd") //nolint:usetesting // The server has its own /tmp.
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, os.Chmod(dir, 0o755))
	s := &sshd{dir: dir, port: int(nodetest.FreePort(t)), key: dir + "/key", knownHosts: dir + "/known_hosts"}
	s.hostKey = newKey(t, dir+"/host_key", "")
	run(t, "ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", dir+"/host_ecdsa")

	hash := "*"
	if options.password != "" {
		hash = run(t, "openssl", "passwd", "-6", options.password)
	}
	const pam = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
	files := map[string]string{
		"etc/passwd": "root:x:0:0::DIR/home:/bin/sh\nsshd:x:900:900::/run/sshd:/bin/false\n" +
			"ops:x:4000:4000::DIR/home:" + cmp.Or(options.shell, "/bin/sh") + "\n",
		"etc/shadow":      "root:" + hash + ":20000::::::\nops:" + hash + ":20000::::::\n",
		"etc/sudoers":     "Defaults !fqdn, use_pty\n" + options.sudoers + "\n",
		"etc/pam.d/sshd":  pam,
		"etc/pam.d/sudo":  pam,
		"home/.hushlogin": "",
		"authorized_keys": authorizedKey(newKey(t, s.key, "").PublicKey()),
		"known_hosts":     s.knownLine("127.0.0.1", s.port),
		"sshd_config": options.config + fmt.Sprintf("\nListenAddress 127.0.0.1:%d\n", s.port) +
			"HostKey DIR/host_ecdsa\nHostKey DIR/host_key\nAuthorizedKeysFile DIR/authorized_keys\nStrictModes no\nUsePAM yes\n" +
			"PermitRootLogin yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nPidFile none\nPermitOpen 127.0.0.1:* localhost:*\n",
	}
	maps.Copy(files, options.files)
	// Only whole words are placeholders, because a random key may contain the same letters.
	placeholder, values := regexp.MustCompile(`\b(DIR|PORT)\b`), map[string]string{"DIR": dir, "PORT": fmt.Sprint(s.port)}
	for name, content := range files {
		writeFile(t, filepath.Join(dir, name), placeholder.ReplaceAllStringFunc(content, func(word string) string { return values[word] }))
	}
	// host_ca is a CA's private key. It signs a host certificate, whose principals login_test.go tests.
	if _, ok := files["host_ca"]; ok {
		require.NoError(t, os.Chmod(dir+"/host_ca", 0o600))
		run(t, "ssh-keygen", "-q", "-s", dir+"/host_ca", "-h", "-I", "host", "-n", "plant-1,*.store.internal,till-?,!depot*", dir+"/host_key.pub")
	}

	var output strings.Builder
	server := exec.Command("sh", "-euc", startSSHD, "sh", dir, packages)
	server.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWPID}
	server.Stderr = &output
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
		if t.Failed() {
			t.Log(output.String(), s.log())
		}
	})
	require.Eventually(t, func() bool { return strings.Contains(s.log(), "listening on 127.0.0.1") }, 20*time.Second, 10*time.Millisecond)
	return s
}

func (s *sshd) log() string {
	log, _ := os.ReadFile(s.dir + "/log")
	return string(log)
}

func (s *sshd) knownLine(name string, port int) string {
	return fmt.Sprintf("[%s]:%d %s", name, port, authorizedKey(s.hostKey.PublicKey()))
}

func (s *sshd) login() Login {
	return Login{Address: "127.0.0.1", Port: s.port, Key: s.key, KnownHosts: s.knownHosts, ConfigFile: "none"}
}

// isolateHome keeps the developer's own keys and agent out of a test.
func isolateHome(t testing.TB) (home string) {
	t.Helper()
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("SSH_AUTH_SOCK", "")
	return home
}

func newDialer(t testing.TB) *Dialer {
	t.Helper()
	d := &Dialer{}
	t.Cleanup(d.Close)
	return d
}

// dial logs in, and checks that commands run as root.
func dial(t testing.TB, d *Dialer, login Login) Host {
	t.Helper()
	h, _, err := d.Dial(t.Context(), login)
	require.NoError(t, err)
	t.Cleanup(func() { h.Close() })
	uid, err := Output(t.Context(), h, Cmd("id", "-u"))
	require.NoError(t, err)
	require.Equal(t, "0\n", string(uid))
	return h
}

func requireLoginError(t *testing.T, login Login, phrases ...string) {
	t.Helper()
	_, _, err := newDialer(t).Dial(t.Context(), login)
	for _, phrase := range phrases {
		require.ErrorContains(t, err, phrase)
	}
	require.False(t, isUnreachable(err), err)
}

// dialMany logs in count times at once.
func dialMany(t *testing.T, d *Dialer, count int, login Login) {
	t.Helper()
	var group errgroup.Group
	for range count {
		group.Go(func() error {
			h, _, err := d.Dial(t.Context(), login)
			if err != nil {
				return err
			}
			return h.Close()
		})
	}
	require.NoError(t, group.Wait())
}

func newKey(t testing.TB, path, passphrase string) ssh.Signer {
	t.Helper()
	_, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	if passphrase != "" {
		block, err = ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte(passphrase))
	}
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	writeFile(t, path+".pub", authorizedKey(signer.PublicKey()))
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
	return signer
}

func authorizedKey(key ssh.PublicKey) string { return string(ssh.MarshalAuthorizedKey(key)) }

func writeFile(t testing.TB, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// fakePrompter answers from a list, after a delay.
type fakePrompter struct {
	answers []string
	delay   time.Duration
	prompts []string
}

func (u *fakePrompter) Secret(_ context.Context, question string) (string, error) {
	time.Sleep(u.delay)
	if u.prompts = append(u.prompts, question); len(u.prompts) > len(u.answers) {
		return "", io.EOF
	}
	return u.answers[len(u.prompts)-1], nil
}

func (u *fakePrompter) Confirm(ctx context.Context, question string) (bool, error) {
	answer, err := u.Secret(ctx, question)
	return answer == "yes", err
}

// faultyProxy is a TCP proxy to an sshd that injects network failures.
type faultyProxy struct {
	login Login
	// While frozen, it drops all data. While rejecting, it closes new connections.
	frozen, rejecting atomic.Bool
	// sent counts the bytes to the host. The proxy disconnects when they reach disconnectAt.
	sent, disconnectAt atomic.Int64
	// shape is the delay and the rate limit of new connections.
	shape atomic.Pointer[linkShape]

	mu             sync.Mutex
	client, server []net.Conn
}

func newFaultyProxy(t testing.TB, s *sshd) *faultyProxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := &faultyProxy{login: s.login()}
	c.login.Port = listener.Addr().(*net.TCPAddr).Port
	writeFile(t, s.knownHosts, readFile(t, s.knownHosts)+s.knownLine("127.0.0.1", c.login.Port))
	t.Cleanup(func() {
		listener.Close()
		c.disconnect()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.port))
			if err != nil || c.rejecting.Load() {
				client.Close()
				if err == nil {
					server.Close()
				}
				continue
			}
			c.mu.Lock()
			c.client, c.server = append(c.client, client), append(c.server, server)
			c.mu.Unlock()
			go c.forward(client, c.shape.Load().apply(t.Context(), server), c.count)
			go c.forward(server, c.shape.Load().apply(t.Context(), client), func(int64) {})
		}
	}()
	return c
}

func (c *faultyProxy) count(bytes int64) {
	if sent, at := c.sent.Add(bytes), c.disconnectAt.Load(); sent >= at && sent-bytes < at {
		c.disconnect()
	}
}

func (c *faultyProxy) forward(from, to net.Conn, onForward func(bytes int64)) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil && !errors.Is(err, net.ErrClosed) && !c.frozen.Load() {
			to.Close()
		}
		if err != nil {
			return
		}
		if !c.frozen.Load() {
			n, _ = to.Write(buffer[:n])
			onForward(int64(n))
		}
	}
}

func (c *faultyProxy) disconnect() { c.disconnectClient()() }

// disconnectClient closes only the client side of the connections, until disconnectServer is called.
func (c *faultyProxy) disconnectClient() (disconnectServer func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.client {
		conn.Close()
	}
	server := c.server
	c.client, c.server = nil, nil
	return func() {
		for _, conn := range server {
			conn.Close()
		}
	}
}
