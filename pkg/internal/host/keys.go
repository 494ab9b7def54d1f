package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// identity is a key to offer.
type identity struct {
	ssh.Signer
	name string // for errors
}

// identities returns a host's keys in the order in which they are tried: the configured ones, the agent's, and
// ssh's default files if none is configured. A certificate comes before its key.
func (c *credentials) identities(ctx context.Context, agentKeys []ssh.Signer) ([]identity, error) {
	h := c.hop // the SSH server to log in to: the host itself, or a jump host
	var certificates []*ssh.Certificate
	var named, agents []identity
	// h.identities and h.certificates are ssh's IdentityFile and CertificateFile. h.key is yurtadm's own --ssh-key.
	paths := h.identities
	if h.key != "" {
		paths = append([]string{h.key}, paths...)
	}
	for _, path := range h.certificates {
		certificate, ok := readPublicKey(path).(*ssh.Certificate)
		if !ok {
			c.recordProblem(fmt.Errorf("%s is not an SSH certificate\ncheck CertificateFile", path))
			continue
		}
		certificates = append(certificates, certificate)
	}
	for _, path := range paths {
		signer, err := c.readKey(ctx, path, agentKeys)
		switch {
		case err == nil:
			named = append(named, identity{signer, "the key " + path})
		case path == h.key:
			return nil, err
		case !errors.Is(err, os.ErrNotExist):
			c.recordProblem(err)
		}
		if certificate, ok := readPublicKey(path + "-cert.pub").(*ssh.Certificate); ok {
			certificates = append(certificates, certificate)
		}
	}
	for _, signer := range agentKeys {
		if certificate, ok := parseKey(signer.PublicKey()).(*ssh.Certificate); ok {
			certificates = append(certificates, certificate)
		}
		if !isYes(h.identitiesOnly) {
			agents = append(agents, identity{signer, "the agent's keys"})
		}
	}

	order := slices.Concat(named, agents)
	if h.defaultKeys {
		order = slices.Concat(agents, named)
	}
	var all []identity
	add := func(id identity) {
		if !slices.ContainsFunc(all, func(other identity) bool { return sameKey(other.PublicKey(), id.PublicKey()) }) {
			all = append(all, id)
		}
	}
	for _, id := range order {
		for _, certificate := range certificates {
			if signer, err := ssh.NewCertSigner(certificate, id.Signer); err == nil {
				add(identity{signer, fmt.Sprintf("the certificate %q", certificate.KeyId)})
			}
		}
		add(id)
	}
	return all, nil
}

// readKey uses the agent's copy of a key that it cannot use directly. So path may also be a public key, or the
// key of a hardware token.
func (c *credentials) readKey(ctx context.Context, path string, agentKeys []ssh.Signer) (ssh.Signer, error) {
	pem, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the SSH key: %w\ncheck --ssh-key", err)
	}
	signer, err := ssh.ParsePrivateKey(pem)
	if err == nil {
		return signer, nil
	}
	public := readPublicKey(path, path+".pub")
	locked, isLocked := errors.AsType[*ssh.PassphraseMissingError](err)
	if isLocked && locked.PublicKey != nil {
		public = locked.PublicKey
	}
	for _, signer := range agentKeys {
		if public != nil && sameKey(signer.PublicKey(), public) {
			return signer, nil
		}
	}
	if !isLocked {
		return nil, fmt.Errorf("%s is not a private SSH key, and is not loaded in ssh-agent: %w\ncheck --ssh-key", path, err)
	}
	unlock := func() (ssh.Signer, error) { return c.hop.decryptKeyOnce(ctx, path, pem) }
	if public == nil {
		return unlock()
	}
	return encryptedKey{public, func() (ssh.Signer, error) {
		defer c.stream.suspendTimeout()()
		signer, err := unlock()
		c.recordProblem(err)
		return signer, err
	}}, nil
}

// decryptedKeyCache caches the result of decrypting each private key. Use it only inside promptQueue.run.
type decryptedKeyCache map[keyID]func() (ssh.Signer, error)

type keyID struct{ path, passphrase string }

func (h *hop) decryptKeyOnce(ctx context.Context, path string, pem []byte) (signer ssh.Signer, err error) {
	d, id := h.dialer, keyID{path, h.login.Passphrase}
	err = d.prompts.run(ctx, func() (err error) {
		if d.keys == nil {
			d.keys = decryptedKeyCache{}
		}
		if d.keys[id] == nil {
			d.keys[id] = sync.OnceValues(func() (ssh.Signer, error) { return decrypt(ctx, h.login, path, pem) })
		}
		if signer, err = d.keys[id](); ctx.Err() != nil {
			delete(d.keys, id)
		}
		return err
	})
	return signer, err
}

func decrypt(ctx context.Context, login Login, path string, pem []byte) (signer ssh.Signer, err error) {
	if login.Passphrase == "" && login.Prompter == nil {
		return nil, fmt.Errorf("the key %s has a passphrase\nadd it to ssh-agent with ssh-add, or run this command in a terminal", path)
	}
	if login.Passphrase != "" {
		if signer, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(login.Passphrase)); err == nil {
			return signer, nil
		}
	}
	for asked := 0; login.Prompter != nil && asked < maxPrompts; asked++ {
		var passphrase string
		if passphrase, err = login.Prompter.Secret(ctx, "Passphrase of the key "+path); err != nil {
			break
		}
		if signer, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(passphrase)); err == nil {
			return signer, nil
		}
		if passphrase == "" {
			break
		}
	}
	return nil, fmt.Errorf("cannot decrypt the key %s: %w\ncheck its passphrase", path, err)
}

// encryptedKey needs its passphrase only after a host has accepted the public key.
type encryptedKey struct {
	public ssh.PublicKey
	unlock func() (ssh.Signer, error)
}

func (k encryptedKey) PublicKey() ssh.PublicKey { return k.public }

func (k encryptedKey) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(random, data, "")
}

func (k encryptedKey) SignWithAlgorithm(random io.Reader, data []byte, algorithm string) (*ssh.Signature, error) {
	signer, err := k.unlock()
	if err != nil {
		return nil, err
	}
	if signer, ok := signer.(ssh.AlgorithmSigner); ok {
		return signer.SignWithAlgorithm(random, data, algorithm)
	}
	return signer.Sign(random, data)
}

// readPublicKey returns the key in the first file that contains one, or nil.
func readPublicKey(paths ...string) ssh.PublicKey {
	for _, path := range paths {
		data, _ := textfile.Read(path)
		if key, _, _, _, err := ssh.ParseAuthorizedKey(data); err == nil {
			return key
		}
	}
	return nil
}

// parseKey converts an opaque key from the agent to its concrete type.
func parseKey(key ssh.PublicKey) ssh.PublicKey {
	if parsed, err := ssh.ParsePublicKey(key.Marshal()); err == nil {
		return parsed
	}
	return key
}

func sameKey(a, b ssh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }
