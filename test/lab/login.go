//go:build linux

package lab

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"os/exec"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// Run runs a bash script as root, under set -e, and returns its standard output. An error holds its
// standard error. The login starts inside the host's own network, so it works while the link is cut.
func (h *Host) Run(ctx context.Context, script string) (string, error) {
	out, err := h.run(ctx, "set -e\n"+script)
	return out, h.explain(fmt.Sprintf("run %q on", script), err)
}

// Shell returns an ssh command that logs in as Run does. With no words it starts a shell.
func (h *Host) Shell(ctx context.Context, words ...string) (*exec.Cmd, error) {
	pid, err := h.pid()
	if err != nil {
		return nil, h.explain("log in to", err)
	}
	args := []string{
		"-F", "none", "-i", h.lab.Key(), "-o", "IdentitiesOnly=yes",
		"-o", `UserKnownHostsFile="` + h.lab.KnownHosts() + `"`, "--", "root@" + h.Address,
	}
	return networkOf(pid).command(ctx, "ssh", append(args, words...)...), nil
}

func (h *Host) run(ctx context.Context, command string) (string, error) {
	pid, err := h.pid()
	if err != nil {
		return "", err
	}
	key, err := readKey(h.lab.Key())
	if err != nil {
		return "", err
	}
	checkKey, err := knownhosts.New(h.lab.KnownHosts())
	if err != nil {
		return "", err
	}
	target := net.JoinHostPort(h.Address, "22")
	conn, err := networkOf(pid).dial(ctx, "tcp", target)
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
	session.Stdout, session.Stderr = &stdout, &stderr
	if err := session.Run(command); err != nil {
		return stdout.String(), fmt.Errorf("%w\n%s", cmp.Or(ctx.Err(), err), bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout.String(), nil
}
