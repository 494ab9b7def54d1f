package host

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1" //nolint:gosec // The format of known_hosts requires it.
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// knownKey is a line of a known_hosts file.
type knownKey struct {
	marker     string // "", "cert-authority" or "revoked"
	patterns   []string
	salt, hash []byte // instead of patterns
	key        ssh.PublicKey
	location   string
}

func (k knownKey) matchesHost(name string) bool {
	if k.hash == nil {
		return matchesPatterns(name, k.patterns)
	}
	mac := hmac.New(sha1.New, k.salt)
	mac.Write([]byte(name))
	return bytes.Equal(mac.Sum(nil), k.hash)
}

// readKnownKeys skips invalid lines, as ssh does. The knownhosts package rejects them.
func readKnownKeys(path string) ([]knownKey, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	text, err := textfile.ToUTF8WithoutBOM(data)
	if err != nil {
		return nil, err
	}
	var keys []knownKey
	for i, line := range strings.Split(string(text), "\n") {
		k, fields := knownKey{location: fmt.Sprintf("%s:%d", path, i+1)}, strings.Fields(line)
		if len(fields) > 0 && fields[0][0] == '@' {
			k.marker, fields = fields[0][1:], fields[1:]
		}
		if len(fields) < 3 || fields[0][0] == '#' {
			continue
		}
		if k.key, _, _, _, err = ssh.ParseAuthorizedKey([]byte(fields[1] + " " + fields[2])); err != nil {
			continue
		}
		if parts := strings.Split(fields[0], "|"); len(parts) == 4 && parts[1] == "1" {
			k.salt, _ = base64.StdEncoding.DecodeString(parts[2])
			k.hash, _ = base64.StdEncoding.DecodeString(parts[3])
		} else {
			k.patterns = strings.Split(strings.ToLower(fields[0]), ",")
		}
		keys = append(keys, k)
	}
	if len(keys) == 0 {
		_, err = textfile.Decode(path, data) // A wrong encoding may be why no key was found.
	}
	return keys, err
}

// knownHosts are the files as first read, and the keys accepted since.
type knownHosts struct {
	files lazyMap[string, []knownKey]

	mu       sync.Mutex
	accepted map[string][]knownKey // by file
}

// lookup returns the lines for a name, and every revocation.
func (k *knownHosts) lookup(name string, paths []string) ([]knownKey, error) {
	var found []knownKey
	for _, path := range paths {
		keys, err := k.files.get(path, func() ([]knownKey, error) { return readKnownKeys(path) })
		if err != nil {
			return nil, permanentErrorf("cannot read the known host keys: %w\ncheck --known-hosts", err)
		}
		k.mu.Lock()
		accepted := k.accepted[path]
		k.mu.Unlock()
		for _, known := range slices.Concat(keys, accepted) {
			if known.marker == "revoked" || known.matchesHost(name) {
				found = append(found, known)
			}
		}
	}
	return found, nil
}

func (k *knownHosts) add(path, name string, key ssh.PublicKey, hashed bool) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	line := name
	if hashed {
		line = knownhosts.HashHostname(name)
	}
	line += " " + string(ssh.MarshalAuthorizedKey(key))
	old, _ := os.ReadFile(path)
	if text, err := textfile.ToUTF8WithoutBOM(old); err != nil || !bytes.HasSuffix(old, text) {
		return fmt.Errorf("%s is UTF-16, which ssh does not read: save the file as UTF-8", path)
	}
	if len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if k.accepted == nil {
		k.accepted = map[string][]knownKey{}
	}
	k.accepted[path] = append(k.accepted[path], knownKey{patterns: []string{name}, key: key, location: path})
	return nil
}
