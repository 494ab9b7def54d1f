//go:build linux

package host

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
)

const specialCharsPassword = ` 0123 'a' "b" $HOME \n ü `

// testHostContract checks the behaviour that every Host must have.
func testHostContract(t *testing.T, h Host, dir string) {
	t.Helper()
	ctx := t.Context()
	cmd := Script(`printf '%s|' "$LC_ALL" "${PATH%%:*}" "$1"; cat`, "a 'b'\n$c!")
	cmd.Stdin = strings.NewReader("\x00\x03\x04\r\n")
	out, err := Output(ctx, h, cmd)
	require.NoError(t, err)
	require.Equal(t, "C|/usr/local/sbin|a 'b'\n$c!|\x00\x03\x04\r\n", string(out))

	out, err = Output(ctx, h, Script(`echo out; echo bad >&2; exit 3`))
	require.Equal(t, &ExitError{Program: "sh", Status: 3, Stderr: "bad"}, err)
	require.Equal(t, "out\n", string(out))
	require.Equal(t, 127, exitStatus(h.Run(ctx, Cmd("no-such-program"))))
	require.ErrorIs(t, h.Run(ctx, Command{Args: []string{"cat"}, Stdin: iotest.ErrReader(fs.ErrInvalid)}), fs.ErrInvalid)

	big := make([]byte, 3*uploadBatchBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(big)
	writeFile(t, dir+"/files/.big.ABCDEFGH.part", "left by a power failure")
	require.NoError(t, h.Write(ctx, NewFile(dir+"/files/big", 0o600, big)))
	back, err := ReadFile(ctx, h, dir+"/files/big")
	require.NoError(t, err)
	require.True(t, bytes.Equal(big, back))
	require.NoFileExists(t, dir+"/files/.big.ABCDEFGH.part")

	var group errgroup.Group
	for range 12 {
		group.Go(func() error { return h.Run(ctx, Cmd("sleep", "0.1")) })
	}
	require.NoError(t, group.Wait())

	unlock, err := Lock(ctx, h, dir+"/lock", "first")
	require.NoError(t, err)
	_, err = Lock(ctx, h, dir+"/lock", "second")
	require.Equal(t, &LockedError{Holder: "first"}, err)
	unlock()

	stopped, stop := context.WithCancel(ctx)
	endless := Script(`echo; exec sleep 600`)
	endless.Stdout = onWrite(stop)
	require.ErrorIs(t, h.Run(stopped, endless), context.Canceled)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "api")
			conn.Close()
		}
	}()
	conn, err := h.Dial(ctx, listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	out, err = io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "api", string(out))
}

func TestLocalHostMeetsTheHostContract(t *testing.T) { testHostContract(t, Local(), t.TempDir()) }

func TestSSHHostsMeetTheHostContract(t *testing.T) {
	isolateHome(t)
	const withPassword, noPassword = "ops ALL=(ALL) ALL", "ops ALL=(ALL) NOPASSWD: ALL"
	const german = "SetEnv LANG=C.UTF-8 LANGUAGE=de"
	for name, options := range map[string]sshdOptions{
		"root":                     {},
		"startup output":           {files: map[string]string{"home/.ssh/rc": "echo Welcome\n"}},
		"two sessions":             {config: "MaxSessions 2"},
		"few sessions":             {config: "MaxSessions 4", sudoers: "Defaults requiretty\n" + noPassword},
		"sudo":                     {sudoers: noPassword},
		"sudo with a password":     {sudoers: withPassword, password: specialCharsPassword},
		"sudo in German":           {config: german, sudoers: "Defaults passprompt_override, passprompt=\"Kennwort: \"\n" + withPassword, password: "1e10"},
		"requiretty with password": {config: german, sudoers: "Defaults requiretty\n" + withPassword, password: specialCharsPassword},
		"tcsh with startup output": {
			sudoers: "Defaults requiretty\n" + withPassword, password: "yes", shell: "/usr/bin/tcsh", files: map[string]string{"home/.cshrc": "echo Welcome\n"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSSHD(t, options)
			login := s.login()
			if login.Password = options.password; options.sudoers != "" {
				login.User = "ops"
			}
			h := dial(t, newDialer(t), login)
			testHostContract(t, h, s.dir)
			onTerminal, err := CheckCondition(t.Context(), h, `(true </dev/tty) || exit 1`)
			require.NoError(t, err)
			require.Equal(t, strings.Contains(options.sudoers, "requiretty"), onTerminal)
		})
	}
}

func TestFullDiskIsReportedAndLeavesNoTemporaryFile(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{})
	h, dir := dial(t, newDialer(t), s.login()), s.dir+"/disk"
	require.NoError(t, h.Run(t.Context(), Script(`mkdir "$1"; mount -t tmpfs -o size=64k none "$1"`, dir)))
	for _, size := range []int{uploadBatchBytes / 2, 8 * uploadBatchBytes} {
		err := h.Write(t.Context(), NewFile(dir+"/fits", 0o600, []byte("a")), NewFile(dir+"/large", 0o600, make([]byte, size)))
		require.ErrorContains(t, err, "write "+dir+"/large: ")
		require.ErrorContains(t, err, "No space left on device")
		left, err := Output(t.Context(), h, Cmd("ls", "-A", dir))
		require.NoError(t, err)
		require.Equal(t, "fits\n", string(left))
	}
	require.NoError(t, h.Run(t.Context(), Cmd("umount", dir)))
}

func TestPasswordsAreUsedAsTyped(t *testing.T) {
	isolateHome(t)
	for i, password := range []string{"0123456", "1e10", "yes", specialCharsPassword} {
		method := []string{"PasswordAuthentication yes", "KbdInteractiveAuthentication yes"}[i%2]
		login := newSSHD(t, sshdOptions{config: method, password: password}).login()
		login.Key, login.Password = "", password
		dial(t, newDialer(t), login)
		login.Password = "wrong"
		requireLoginError(t, login, "SSH authentication failed for root with the password")
		login.Password = ""
		requireLoginError(t, login, "no SSH key or password", "--ssh-key")
	}
}

func TestConcurrentLoginsPromptOnce(t *testing.T) {
	home := isolateHome(t)
	s := newSSHD(t, sshdOptions{
		config:  "MaxStartups 100\nKbdInteractiveAuthentication yes\nAuthenticationMethods publickey,keyboard-interactive",
		sudoers: "ops ALL=(ALL) ALL", password: specialCharsPassword,
	})
	const passphrase = "open"
	writeFile(t, s.dir+"/authorized_keys", authorizedKey(newKey(t, s.key, passphrase).PublicKey()))
	user := &fakePrompter{answers: []string{"yes", "typo", passphrase, "typo", specialCharsPassword}}
	login := s.login()
	login.User, login.Prompter, login.KnownHosts = "ops", user, home+"/new/known_hosts"
	dialMany(t, newDialer(t), 64, login)
	require.Len(t, user.prompts, 5)
	require.Contains(t, user.prompts[0], ssh.FingerprintSHA256(s.hostKey.PublicKey()))
	require.Equal(t, s.knownLine("127.0.0.1", s.port), readFile(t, login.KnownHosts))
}

func TestLoginIsRetriedWhenAPromptExceedsLoginGraceTime(t *testing.T) {
	isolateHome(t)
	login := newSSHD(t, sshdOptions{config: "PasswordAuthentication yes\nLoginGraceTime 2", password: "pw"}).login()
	login.Key, login.Prompter = "", &fakePrompter{answers: []string{"pw"}, delay: 2500 * time.Millisecond}
	dial(t, newDialer(t), login)
}

func TestSudoErrorsReportTheCause(t *testing.T) {
	isolateHome(t)
	s := newSSHD(t, sshdOptions{sudoers: "ops ALL=(ALL) ALL", password: "pw"})
	login := s.login()
	login.User = "ops"
	requireLoginError(t, login, "ops cannot become root", "password is required")
	login.Password = "wrong"
	requireLoginError(t, login, "ops cannot become root", "1 incorrect password")
	login.Password = "pw\nid"
	requireLoginError(t, login, "line break")
	user := &fakePrompter{answers: []string{"typo", "pw"}}
	login.Password, login.Prompter = "", user
	dial(t, newDialer(t), login)
	require.Equal(t, "sudo password (ops@127.0.0.1)", user.prompts[1])
}

func TestHostKeys(t *testing.T) {
	home := isolateHome(t)
	s := newSSHD(t, sshdOptions{})
	login, line := s.login(), s.knownLine("127.0.0.1", s.port)

	writeFile(t, s.knownHosts, fmt.Sprintf("a broken line\n[127.0.0.1]:%d %s", s.port, readFile(t, s.dir+"/host_ecdsa.pub")))
	dial(t, newDialer(t), login)
	writeFile(t, s.knownHosts, line)
	run(t, "ssh-keygen", "-H", "-f", s.knownHosts)
	require.NotContains(t, readFile(t, s.knownHosts), "127.0.0.1")
	dial(t, newDialer(t), login)

	writeFile(t, s.knownHosts, "# no final newline")
	requireLoginError(t, login, "is not in "+s.knownHosts, "--known-hosts")
	login.Prompter = &fakePrompter{answers: []string{"no"}}
	requireLoginError(t, login, "is not in")
	login.Prompter, login.ConfigFile = &fakePrompter{answers: []string{"yes"}}, writeFile(t, home+"/strict", "StrictHostKeyChecking yes")
	requireLoginError(t, login, "is not in")
	login.Prompter, login.ConfigFile = nil, writeFile(t, home+"/lax", "StrictHostKeyChecking no\nHashKnownHosts yes")
	dial(t, newDialer(t), login)
	require.Contains(t, run(t, "ssh-keygen", "-F", strings.Fields(line)[0], "-f", s.knownHosts), "|1|")

	login.Prompter = &fakePrompter{answers: []string{"yes"}}
	writeFile(t, s.knownHosts, strings.Fields(line)[0]+" "+readFile(t, s.key+".pub"))
	requireLoginError(t, login, "differs from the one in "+s.knownHosts+":1")
	writeFile(t, s.knownHosts, line+"@revoked "+line)
	requireLoginError(t, login, "revoked by "+s.knownHosts+":2")
}

func TestSSHCertificates(t *testing.T) {
	home := isolateHome(t)
	ca := authorizedKey(newKey(t, home+"/ca", "").PublicKey())
	// newSSHD replaces DIR with its directory. With host_ca, it signs a host certificate for the principals
	// plant-1, *.store.internal, till-? and !depot*.
	s := newSSHD(t, sshdOptions{
		config: "TrustedUserCAKeys DIR/ca.pub\nHostCertificate DIR/host_key-cert.pub",
		files:  map[string]string{"ca.pub": ca, "host_ca": readFile(t, home+"/ca"), "authorized_keys": ""},
	})
	login := s.login()
	requireLoginError(t, login, "SSH authentication failed for root with the key "+s.key)
	run(t, "ssh-keygen", "-q", "-s", home+"/ca", "-I", "me", "-n", "root", s.key+".pub")
	dial(t, newDialer(t), login)

	require.NoError(t, os.Rename(s.key+"-cert.pub", home+"/mine"))
	writeFile(t, s.knownHosts, "@cert-authority plant-* "+ca)
	login.ConfigFile = writeFile(t, home+"/config", "CertificateFile ~/mine\nHostKeyAlias plant-1")
	dial(t, newDialer(t), login)
	writeFile(t, home+"/config", "CertificateFile ~/mine\nHostKeyAlias plant-2")
	requireLoginError(t, login, "host certificate is not valid", "plant-2")

	// A principal is a pattern, in which only * and ? are special.
	writeFile(t, s.knownHosts, "@cert-authority * "+ca)
	for _, name := range []string{"box1.store.internal", "box1.north.store.internal", "till-7"} {
		writeFile(t, home+"/config", "CertificateFile ~/mine\nHostKeyAlias "+name)
		dial(t, newDialer(t), login)
	}
	for _, name := range []string{"store.internal", "box1.store.internal.example", "till-17", "depot", "plant-*"} {
		writeFile(t, home+"/config", "CertificateFile ~/mine\nHostKeyAlias "+name)
		requireLoginError(t, login, "host certificate is not valid", name)
	}
}

func TestAnAgentWithManyKeys(t *testing.T) {
	home := isolateHome(t)
	s := newSSHD(t, sshdOptions{config: "LogLevel VERBOSE"})
	agent := exec.CommandContext(t.Context(), "ssh-agent", "-D", "-a", s.dir+"/agent")
	require.NoError(t, agent.Start())
	t.Cleanup(func() { _ = agent.Wait() })
	require.Eventually(t, func() bool { _, err := os.Stat(s.dir + "/agent"); return err == nil }, 20*time.Second, 10*time.Millisecond)
	t.Setenv("SSH_AUTH_SOCK", s.dir+"/agent")
	for i := range 13 {
		newKey(t, fmt.Sprint(home, "/other", i), "")
		run(t, "ssh-add", fmt.Sprint(home, "/other", i))
	}
	login := s.login()
	login.Key = ""
	requireLoginError(t, login, "SSH authentication failed for root with the agent's keys")

	run(t, "ssh-add", s.key)
	run(t, "ssh-keygen", "-p", "-a", "1", "-N", "secret", "-f", s.key)
	failures := strings.Count(s.log(), "Failed publickey")
	dial(t, newDialer(t), s.login())
	require.Equal(t, failures, strings.Count(s.log(), "Failed publickey"), "the named key goes first")
	dial(t, newDialer(t), login)

	login.ConfigFile = writeFile(t, home+"/config", "IdentitiesOnly yes\nIdentityFile ~/other0")
	requireLoginError(t, login, "with the key "+home+"/other0\n")
	writeFile(t, home+"/config", "IdentitiesOnly yes\nIdentityFile "+s.key+".pub")
	dial(t, newDialer(t), login)
}

func TestAKeyWithAPassphrase(t *testing.T) {
	home := isolateHome(t)
	s := newSSHD(t, sshdOptions{})
	run(t, "ssh-keygen", "-q", "-t", "rsa", "-b", "2048", "-a", "1", "-N", specialCharsPassword, "-f", home+"/rsa")
	login := s.login()
	user := &fakePrompter{}
	login.Key, login.Prompter = home+"/rsa", user
	requireLoginError(t, login, "SSH authentication failed")
	require.Empty(t, user.prompts, "the host does not accept that key")

	writeFile(t, s.dir+"/authorized_keys", readFile(t, home+"/rsa.pub"))
	login.Prompter = nil
	requireLoginError(t, login, "has a passphrase", "ssh-add")
	login.Passphrase = "wrong"
	requireLoginError(t, login, "cannot decrypt the key")
	login.Passphrase = specialCharsPassword
	dial(t, newDialer(t), login)
}

func TestLoginByHostNameAndIPv6Address(t *testing.T) {
	isolateHome(t)
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("needs IPv6 on loopback")
	}
	listener.Close()
	s := newSSHD(t, sshdOptions{config: "ListenAddress [::1]:PORT"}) // newSSHD replaces PORT with its port.
	writeFile(t, s.knownHosts, s.knownLine("::1", s.port)+s.knownLine("localhost", s.port))
	for _, address := range []string{"::1", "[::1]", "LocalHost"} {
		login := s.login()
		login.Address = address
		h, remoteAddr, err := newDialer(t).Dial(t.Context(), login)
		require.NoError(t, err)
		require.True(t, remoteAddr.IsLoopback(), remoteAddr)
		require.NoError(t, h.Close())
	}
}

func TestJumpHosts(t *testing.T) {
	home := isolateHome(t)
	outer, inner := newSSHD(t, sshdOptions{config: "MaxStartups 1\nAllowUsers ops"}), newSSHD(t, sshdOptions{})
	target, proxy := newSSHD(t, sshdOptions{config: "MaxStartups 100"}), newFaultyProxy(t, outer)
	writeFile(t, home+"/.ssh/config", "Include plant/*\nHost *\n HostName 127.0.0.1\n")
	writeFile(t, home+"/.ssh/plant/hosts", fmt.Sprintf(`
Host outer
  Port %d
  User ops
  IdentityFile %s
Host inner
  IdentityFile %s
Host till
  HostName localhost
  Port %d
  IdentityFile %s
  ProxyJump outer,root@inner:%d
`, proxy.login.Port, outer.key, inner.key, target.port, target.key, inner.port))
	login, known := Login{Address: "till"}, ""
	for _, step := range [][2]string{
		{"jump host outer: its host key", outer.knownLine("127.0.0.1", proxy.login.Port)},
		{"jump host inner: its host key", inner.knownLine("127.0.0.1", inner.port)},
		{ssh.FingerprintSHA256(target.hostKey.PublicKey()), target.knownLine("localhost", target.port)},
	} {
		requireLoginError(t, login, step[0])
		known += step[1]
		writeFile(t, home+"/.ssh/known_hosts", known)
	}

	d, before := newDialer(t), strings.Count(outer.log(), "Accepted")
	dialMany(t, d, 16, login)
	require.Equal(t, before+1, strings.Count(outer.log(), "Accepted"))
	where, err := d.Resolve(t.Context(), login)
	require.NoError(t, err)
	require.Equal(t, Target{HostName: "localhost", Proxied: true}, where)
	h, remoteAddr, err := d.Dial(t.Context(), login)
	require.NoError(t, err)
	defer h.Close()
	require.Equal(t, "127.0.0.1", remoteAddr.String())
	proxy.disconnect()
	testHostContract(t, h, target.dir)

	closed := newSSHD(t, sshdOptions{config: "AllowTcpForwarding no"})
	login = target.login()
	login.KnownHosts = closed.knownHosts
	login.ConfigFile = writeFile(t, home+"/closed", fmt.Sprintf("Host gate\nHostName 127.0.0.1\nIdentityFile %s\nHost * !gate\nProxyJump ops@gate:%d", closed.key, closed.port))
	requireLoginError(t, login, "does not forward", "AllowTcpForwarding")
}

func TestAProxyCommand(t *testing.T) {
	home := isolateHome(t)
	jump, target := newSSHD(t, sshdOptions{}), newSSHD(t, sshdOptions{})
	login := target.login()
	login.ConfigFile = writeFile(t, home+"/config", fmt.Sprintf("ProxyCommand ssh -F none -i %s -o UserKnownHostsFile=%s -p %d -W %%h:%%p ops@127.0.0.1",
		jump.key, jump.knownHosts, jump.port))
	dial(t, newDialer(t), login)
	require.Contains(t, jump.log(), "Accepted publickey for ops")
}
