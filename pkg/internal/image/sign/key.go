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
	// olderBlock is what cosign wrote before version 2.
	olderBlock = "ENCRYPTED COSIGN PRIVATE KEY"
)

// WriteKeyPair writes name.key and name.pub as `cosign generate-key-pair` does. It replaces neither.
func WriteKeyPair(name string, password []byte) error {
	private, public, err := generateKey(password)
	if err != nil {
		return err
	}
	if err := create(name+".key", 0o600, private); err != nil {
		return err
	}
	if err := create(name+".pub", 0o644, public); err != nil {
		return errors.Join(err, os.Remove(name+".key"))
	}
	return nil
}

func create(name string, mode fs.FileMode, data []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: move it away, or choose another name", name)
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
	if block == nil || block.Type != privateBlock && block.Type != olderBlock || !json.Valid(block.Bytes) {
		return nil, errors.New("not a private key in cosign's format: make one with `yurtadm image keygen`")
	}
	plain, err := encrypted.Decrypt(block.Bytes, password)
	// The library has no error value for this.
	if err != nil && strings.HasSuffix(err.Error(), "decryption failed") {
		return nil, errors.New("the password does not open the key")
	} else if err != nil {
		return nil, fmt.Errorf("the key is encrypted in a way that cosign does not use: %w", err)
	}
	parsed, err := x509.ParsePKCS8PrivateKey(plain)
	if err != nil {
		return nil, err
	}
	signer, ok := parsed.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	_, err = verifierOf(signer.Public())
	return signer, err
}

// verifier reports whether a signature of a message was made with one key.
type verifier func(message, signature []byte) bool

func parsePublicKey(data []byte) (verifier, error) {
	block, _ := pem.Decode(data)
	switch {
	case block != nil && strings.Contains(block.Type, "PRIVATE"):
		return nil, errors.New("the image key is a private key: give the public one, such as cosign.pub")
	case block == nil || block.Type != publicBlock:
		return nil, errors.New("the image key is not a PEM public key, such as cosign.pub")
	}
	key, err := x509.ParsePKIXPublicKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the image key: %w", err)
	}
	return verifierOf(key)
}

func verifierOf(key crypto.PublicKey) (verifier, error) {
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
	return nil, errors.New("the key is neither ECDSA P-256, which is cosign's default, nor RSA")
}

func digest(message []byte) []byte {
	sum := sha256.Sum256(message)
	return sum[:]
}
