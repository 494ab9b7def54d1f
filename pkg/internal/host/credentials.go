package host

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// credentials are the ways in which one login is tried.
type credentials struct {
	methods []ssh.AuthMethod
	// names says what the methods hold, for errors.
	names []string
	agent net.Conn
}

// loadCredentials uses a named key alone, as sshd hangs up after a few wrong ones. Without one it
// uses the agent's keys and then ssh's default files.
func loadCredentials(login Login) (*credentials, error) {
	c := &credentials{}
	var signers []ssh.Signer
	if login.Key != "" {
		signer, err := c.readKey(login.Key, login.Passphrase)
		if err != nil {
			c.close()
			return nil, err
		}
		signers, c.names = []ssh.Signer{signer}, []string{"the key " + login.Key}
	} else {
		if signers = c.agentKeys(); len(signers) > 0 {
			c.names = append(c.names, "the agent's keys")
		}
		for _, path := range defaultKeys() {
			if signer, err := c.readKey(path, login.Passphrase); err == nil {
				signers, c.names = append(signers, signer), append(c.names, "the key "+path)
			}
		}
	}
	if len(signers) > 0 {
		c.methods = append(c.methods, ssh.PublicKeys(signers...))
	}
	if login.Password != "" {
		answer := func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{login.Password}, len(questions)), nil
		}
		c.methods = append(c.methods, ssh.Password(login.Password), ssh.KeyboardInteractive(answer))
		c.names = append(c.names, "the password")
	}
	if len(c.methods) == 0 {
		c.close()
		return nil, errors.New("there is no SSH key to log in with\nname one with --ssh-key, or add one to the agent")
	}
	return c, nil
}

func defaultKeys() []string {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	dir := filepath.Join(home, ".ssh")
	return []string{filepath.Join(dir, "id_ed25519"), filepath.Join(dir, "id_ecdsa"), filepath.Join(dir, "id_rsa")}
}

func (c *credentials) readKey(path, passphrase string) (ssh.Signer, error) {
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the SSH key: %w\ncheck --ssh-key", err)
	}
	signer, err := ssh.ParsePrivateKey(pem)
	locked, isLocked := errors.AsType[*ssh.PassphraseMissingError](err)
	switch {
	case err == nil:
		return signer, nil
	case !isLocked:
		return nil, fmt.Errorf("%s is not a private SSH key: %w\ncheck --ssh-key", path, err)
	case passphrase != "":
		if signer, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(passphrase)); err != nil {
			return nil, fmt.Errorf("cannot unlock the key %s: %w\ncheck its passphrase", path, err)
		}
		return signer, nil
	}
	for _, held := range c.agentKeys() {
		if locked.PublicKey != nil && slices.Equal(held.PublicKey().Marshal(), locked.PublicKey.Marshal()) {
			return held, nil
		}
	}
	return nil, fmt.Errorf("the key %s has a passphrase\nadd it to the agent with ssh-add", path)
}

// agentKeys returns nothing when there is no agent or it does not answer.
func (c *credentials) agentKeys() []ssh.Signer {
	if c.agent == nil {
		conn, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK"))
		if err != nil {
			return nil
		}
		c.agent = conn
	}
	signers, _ := agent.NewClient(c.agent).Signers()
	return signers
}

func (c *credentials) close() {
	if c.agent != nil {
		c.agent.Close()
	}
}
