package sign

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/secure-systems-lab/go-securesystemslib/encrypted"
)

const (
	publicBlock  = "PUBLIC KEY"
	privateBlock = "ENCRYPTED SIGSTORE PRIVATE KEY"
	// legacyBlock is the PEM block type of cosign before version 2.
	legacyBlock = "ENCRYPTED COSIGN PRIVATE KEY"
)

// WriteKeyPair writes name.key and name.pub as `cosign generate-key-pair` does. It never overwrites a file.
func WriteKeyPair(name string, password []byte) error {
	private, public, err := generateKey(password)
	if err != nil {
		return err
	}
	if err := createFile(name+".key", 0o600, private); err != nil {
		return err
	}
	if err := createFile(name+".pub", 0o644, public); err != nil {
		return errors.Join(err, os.Remove(name+".key"))
	}
	return nil
}

func createFile(name string, mode fs.FileMode, data []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists: move it, or choose another name", name)
	} else if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

func generateKey(password []byte) (private, public []byte, err error) {
	signer, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if private, err = x509.MarshalPKCS8PrivateKey(signer); err != nil {
		return nil, nil, err
	}
	if public, err = x509.MarshalPKIXPublicKey(signer.Public()); err != nil {
		return nil, nil, err
	}
	if private, err = encrypted.Encrypt(private, password); err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: privateBlock, Bytes: private}), pem.EncodeToMemory(&pem.Block{Type: publicBlock, Bytes: public}), nil
}

// ParsePrivateKey decrypts a private key in cosign's format.
func ParsePrivateKey(data, password []byte) (crypto.Signer, error) {
	block, _ := pem.Decode(data)
	if block == nil || block.Type != privateBlock && block.Type != legacyBlock || !json.Valid(block.Bytes) {
		return nil, errors.New("not a private key in cosign's format: generate one with `yurtadm image keygen`")
	}
	plain, err := encrypted.Decrypt(block.Bytes, password)
	// The library has no error value for this.
	if err != nil && strings.HasSuffix(err.Error(), "decryption failed") {
		return nil, errors.New("cannot decrypt the key: incorrect password")
	} else if err != nil {
		return nil, fmt.Errorf("the key has encryption parameters that cosign does not use: %w", err)
	}
	parsed, err := x509.ParsePKCS8PrivateKey(plain)
	if err != nil {
		return nil, err
	}
	signer, ok := parsed.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key is not a signing key")
	}
	_, err = newVerifier(signer.Public())
	return signer, err
}

// verifier checks the signature of a message against one public key.
type verifier func(message, signature []byte) bool

func parsePublicKey(data []byte) (verifier, error) {
	block, _ := pem.Decode(data)
	switch {
	case block != nil && strings.Contains(block.Type, "PRIVATE"):
		return nil, errors.New("the image key is a private key: use the public key, such as cosign.pub")
	case block == nil || block.Type != publicBlock:
		return nil, errors.New("the image key is not a PEM public key, such as cosign.pub")
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("invalid image key: %w", err)
	}
	return newVerifier(key)
}

func newVerifier(key crypto.PublicKey) (verifier, error) {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P256() {
			return func(message, signature []byte) bool { return ecdsa.VerifyASN1(key, digest(message), signature) }, nil
		}
	case *rsa.PublicKey:
		return func(message, signature []byte) bool {
			return rsa.VerifyPKCS1v15(key, crypto.SHA256, digest(message), signature) == nil
		}, nil
	}
	return nil, errors.New("unsupported key type: use ECDSA P-256 (cosign's default) or RSA")
}

func digest(message []byte) []byte {
	sum := sha256.Sum256(message)
	return sum[:]
}
