//go:build linux

package lab

import (
	"crypto/ed25519"
	"encoding/pem"
	"os"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// generateKey writes a key pair to path and path.pub.
func generateKey(path string) error {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return err
	}
	public, err := ssh.NewPublicKey(private.Public())
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, pem.EncodeToMemory(block), 0o600); err != nil {
		return err
	}
	return writeWorldReadable(path+".pub", string(ssh.MarshalAuthorizedKey(public)))
}

func readKey(path string) (ssh.Signer, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ssh.ParsePrivateKey(data)
}

func writeKnownHosts(path string, hosts []*Host) error {
	var text strings.Builder
	for _, h := range hosts {
		// "upper" is the writable layer of the host's overlay file system.
		key, err := readKey(h.path("upper", hostKeyFile))
		if err != nil {
			return err
		}
		text.WriteString(knownhosts.Line([]string{h.Address}, key.PublicKey()) + "\n")
	}
	return renameio.WriteFile(path, []byte(text.String()), 0o600)
}
