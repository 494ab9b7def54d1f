//go:build linux

package lab

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// Run runs a bash script as root, with set -e, and returns its standard output. An error includes its standard
// error. It does not use the lab's network, so it works while the host is disconnected.
func (h *Host) Run(ctx context.Context, script string) (string, error) {
	out, err := h.run(ctx, "set -e\n"+script, nil)
	return out, h.wrapError(fmt.Sprintf("run %q on", script), err)
}

// Put copies a file of this machine, with its mode, onto the running host. It works while the host is disconnected.
func (h *Host) Put(localPath, hostPath string) error {
	return h.wrapError("copy "+localPath+" to", h.put(localPath, hostPath))
}

// Unpack unpacks a tar file of this machine at the root of the running host.
func (h *Host) Unpack(ctx context.Context, localPath string) error {
	file, err := os.Open(localPath)
	if err == nil {
		defer file.Close()
		_, err = h.run(ctx, "tar -C / -x --no-overwrite-dir", file)
	}
	return h.wrapError("unpack "+localPath+" on", err)
}

func (h *Host) put(localPath, hostPath string) error {
	file, err := os.Open(localPath)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	quoted := "'" + strings.ReplaceAll(hostPath, "'", `'\''`) + "'"
	_, err = h.run(context.Background(), fmt.Sprintf("install -D -T -m %o -- /dev/stdin %s", info.Mode().Perm(), quoted), file)
	return err
}

// Shell returns an ssh command that logs in as Run does. Without arguments it starts a shell.
func (h *Host) Shell(ctx context.Context, remoteArgs ...string) (*exec.Cmd, error) {
	pid, err := h.pid()
	if err != nil {
		return nil, h.wrapError("log in to", err)
	}
	args := []string{
		"-F", "none", "-i", h.lab.Key(), "-o", "IdentitiesOnly=yes",
		"-o", `UserKnownHostsFile="` + h.lan.knownHosts + `"`, "-o", "HostKeyAlias=" + h.Address, "--", "root@" + h.loginAddress(),
	}
	return networkNamespaceOf(pid).command(ctx, "ssh", append(args, remoteArgs...)...), nil
}

// loginAddress is the host's address in the network namespace of its first process. For a guest, that process is QEMU,
// and the address is on a second interface that only the lab uses.
func (h *Host) loginAddress() string {
	if h.guest != nil {
		return managementGuestIP
	}
	return h.Address
}

func (h *Host) run(ctx context.Context, command string, stdin io.Reader) (string, error) {
	pid, err := h.pid()
	if err != nil {
		return "", err
	}
	key, err := readKey(h.lab.Key())
	if err != nil {
		return "", err
	}
	checkKey, err := knownhosts.New(h.lan.knownHosts)
	if err != nil {
		return "", err
	}
	target := net.JoinHostPort(h.Address, "22")
	conn, err := networkNamespaceOf(pid).dial(ctx, "tcp", net.JoinHostPort(h.loginAddress(), "22"))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	transport, channels, requests, err := ssh.NewClientConn(conn, target, &ssh.ClientConfig{
		User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
		HostKeyCallback: checkKey, HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	})
	if err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	session, err := ssh.NewClient(transport, channels, requests).NewSession()
	if err != nil {
		return "", cmp.Or(ctx.Err(), err)
	}
	var stdout, stderr bytes.Buffer
	session.Stdin, session.Stdout, session.Stderr = stdin, &stdout, &stderr
	if err := session.Run(command); err != nil {
		return stdout.String(), fmt.Errorf("%w\n%s", cmp.Or(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}
