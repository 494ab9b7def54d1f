package host

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
)

// hostKeyError says why a host's key was not accepted.
type hostKeyError struct{ text string }

func (e *hostKeyError) Error() string { return e.text }

// checkHostKeys makes config accept only the keys that a known_hosts file lists for endpoint.
func checkHostKeys(config *ssh.ClientConfig, path, endpoint string) error {
	files := []string{path}
	if path == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("%w\nname a file of host keys with --known-hosts", err)
		}
		path = filepath.Join(home, ".ssh", "known_hosts")
		files = []string{path}
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			files = nil
		}
	}
	known, err := knownhosts.NewDB(files...)
	if err != nil {
		return fmt.Errorf("cannot read the known host keys: %w\ncheck --known-hosts", err)
	}

	// Asking for the kinds of key that we know avoids a false mismatch with another kind.
	config.HostKeyAlgorithms = known.HostKeyAlgorithms(endpoint)
	check := known.HostKeyCallback()
	config.HostKeyCallback = func(name string, remote net.Addr, key ssh.PublicKey) error {
		err := check(name, remote, key)
		shown := key.Type() + " " + ssh.FingerprintSHA256(key)
		switch {
		case err == nil:
			return nil
		case knownhosts.IsHostUnknown(err):
			return &hostKeyError{fmt.Sprintf("its host key (%s) is not in %s\n"+
				"log in once with ssh and check the key, or name another file with --known-hosts", shown, path)}
		case knownhosts.IsHostKeyChanged(err):
			return &hostKeyError{fmt.Sprintf("its host key (%s) differs from the one in %s\n"+
				"someone may be posing as the host; if it was reinstalled, remove the old key with ssh-keygen -R", shown, path)}
		}
		return &hostKeyError{fmt.Sprintf("its host key (%s) is refused by %s: %v", shown, path, err)}
	}
	return nil
}
