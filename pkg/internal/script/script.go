// Package script has the formats in which the script of a PoolRun reaches a node, and its result comes back.
package script

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

const (
	// MaxSize limits a script, which every node downloads.
	MaxSize = 256 << 10
	// MaxOutput lets a Report fit in a container's termination message, which has 4,096 bytes.
	MaxOutput = 2560

	// SecretType includes the version of the Secret's format.
	SecretType = "apps.yurtadm.io/script-v1"
	// TextEntry is the Secret's entry with the script.
	TextEntry = "script"
	// EncryptionKeyEntry is the Secret's entry with the key that encrypts the output.
	EncryptionKeyEntry = "key"

	keySize = 32
)

// Script is the content of a PoolRun's Secret.
type Script struct {
	Text []byte
	// EncryptionKey is random. It encrypts the output, which passes through objects that viewers can read, and keeps them from
	// guessing a password in Text from the digest.
	EncryptionKey []byte
}

// New returns a script with a new key.
func New(text []byte) Script {
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	return Script{Text: text, EncryptionKey: key}
}

// Digest returns the value for a PoolRun's spec.
func (s Script) Digest() string {
	sum := sha256.Sum256(slices.Concat(s.EncryptionKey, s.Text))
	return hex.EncodeToString(sum[:])
}

// Verify fails unless the script is the one that a PoolRun names.
func (s Script) Verify(digest string) error {
	switch {
	case len(s.EncryptionKey) != keySize:
		return fmt.Errorf("the key in the run's Secret has %d bytes, expected %d", len(s.EncryptionKey), keySize)
	case len(s.Text) > MaxSize:
		return fmt.Errorf("the script has more than %d KiB", MaxSize>>10)
	case s.Digest() != digest:
		return errors.New("the run's Secret does not match the digest in its spec")
	}
	return nil
}

// Encrypt returns the last MaxOutput bytes of output, encrypted.
func (s Script) Encrypt(output []byte) ([]byte, error) {
	aead, err := s.cipher()
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, output[max(0, len(output)-MaxOutput):], nil), nil
}

// Decrypt is the inverse of Encrypt.
func (s Script) Decrypt(encrypted []byte) ([]byte, error) {
	aead, err := s.cipher()
	if err != nil {
		return nil, err
	}
	return aead.Open(nil, nil, encrypted, nil)
}

func (s Script) cipher() (cipher.AEAD, error) {
	block, err := aes.NewCipher(s.EncryptionKey)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
