package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

const ageHeader = "age-encryption.org/"

// Encryption selects who can decrypt a backup. The zero value leaves it unencrypted.
type Encryption struct {
	// Recipients are public keys of the encryption tool age, such as "age1…".
	Recipients []string
	Passphrase string
}

// Check validates the recipients.
func (e Encryption) Check() error {
	_, err := e.recipients()
	return err
}

func (e Encryption) recipients() ([]age.Recipient, error) {
	if e.Passphrase != "" {
		if len(e.Recipients) > 0 {
			return nil, errors.New("a backup is encrypted with a passphrase or to recipients, not both")
		}
		recipient, err := age.NewScryptRecipient(e.Passphrase)
		return []age.Recipient{recipient}, err
	}
	var all []age.Recipient
	for i, text := range e.Recipients {
		parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(text)))
		if err != nil {
			// Do not quote the text, because it may be the private key.
			return nil, fmt.Errorf("recipient %d is not an age public key: use the key that starts with age1, which age-keygen -y prints", i+1)
		}
		all = append(all, parsed...)
	}
	return all, nil
}

func (e Encryption) wrap(w io.Writer) (io.WriteCloser, error) {
	recipients, err := e.recipients()
	if err != nil {
		return nil, err
	}
	if len(recipients) == 0 {
		return unencrypted{w}, nil
	}
	return age.Encrypt(w, recipients...)
}

type unencrypted struct{ io.Writer }

func (unencrypted) Close() error { return nil }

// DecryptionKeys decrypt an encrypted backup.
type DecryptionKeys struct {
	// IdentityFiles are paths of files as age-keygen writes them.
	IdentityFiles []string
	// Passphrase is called only for a backup that is encrypted with a passphrase. It may be nil.
	Passphrase func() (string, error)
}

// keyring is an age.Identity that reads or prompts for only the kind of key that a backup needs.
type keyring struct {
	DecryptionKeys
	// err is the reason why no key was found. age would wrap it in a less clear message.
	err error
}

// Unwrap implements age.Identity.
func (k *keyring) Unwrap(stanzas []*age.Stanza) (fileKey []byte, err error) {
	defer func() { k.err = err }()
	load := k.identities
	if slices.ContainsFunc(stanzas, func(s *age.Stanza) bool { return s.Type == "scrypt" }) {
		load = k.passphrase
	}
	identities, err := load()
	if err != nil {
		return nil, err
	}
	for _, identity := range identities {
		if fileKey, err := identity.Unwrap(stanzas); err == nil {
			return fileKey, nil
		} else if !errors.Is(err, age.ErrIncorrectIdentity) {
			return nil, fmt.Errorf("%w at its start (%w)", ErrCorrupt, err)
		}
	}
	return nil, ErrWrongKey
}

func (k DecryptionKeys) passphrase() ([]age.Identity, error) {
	if k.Passphrase == nil {
		return nil, fmt.Errorf("%w: provide its passphrase", ErrEncrypted)
	}
	passphrase, err := k.Passphrase()
	if err != nil {
		return nil, fmt.Errorf("%w with a passphrase: %w", ErrEncrypted, err)
	}
	identity, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrEncrypted, err)
	}
	return []age.Identity{identity}, nil
}

func (k DecryptionKeys) identities() ([]age.Identity, error) {
	if len(k.IdentityFiles) == 0 {
		return nil, fmt.Errorf("%w: provide the identity file of one of its recipients", ErrEncrypted)
	}
	var all []age.Identity
	for _, path := range k.IdentityFiles {
		data, err := textfile.Read(path)
		if err != nil {
			return nil, fmt.Errorf("%w, and its key cannot be read: %w", ErrEncrypted, err)
		}
		parsed, err := age.ParseIdentities(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("%w, and %s is not an age identity file (the output of age-keygen)", ErrEncrypted, path)
		}
		all = append(all, parsed...)
	}
	return all, nil
}

// decrypt returns a view of the plain text, or file itself if that is not encrypted.
func (k DecryptionKeys) decrypt(file *io.SectionReader) (*io.SectionReader, error) {
	head := make([]byte, len(ageHeader))
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if string(head) != ageHeader {
		return file, nil
	}
	ring := &keyring{DecryptionKeys: k}
	plain, size, err := age.DecryptReaderAt(file, file.Size(), ring)
	switch {
	case ring.err != nil:
		return nil, ring.err
	case err != nil:
		// Authenticated encryption cannot distinguish truncation from other corruption.
		return nil, fmt.Errorf("%w or %w (%w)", ErrTruncated, ErrCorrupt, err)
	}
	return io.NewSectionReader(plain, 0, size), nil
}
