package state

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// TrustedKey returns the public key that image signatures are verified with, or nil.
func (r *Record) TrustedKey() []byte {
	if r.ImageKey == "" {
		return nil
	}
	return []byte(r.ImageKey)
}

// TrustKeyAndVerify stores the key, if one is given, and verifies the signatures of images with the cluster's key.
// replace allows the key to differ from the one that the cluster already trusts.
func (r *Record) TrustKeyAndVerify(key []byte, replace bool, images ...*source.ClusterImage) error {
	if key != nil {
		if r.ImageKey != "" && !bytes.Equal(key, r.TrustedKey()) && !replace {
			return errors.New("the cluster trusts a different image signing key\nomit the key, or replace it with yurtadm upgrade --image-key KEY --replace-image-key")
		}
		r.ImageKey = string(key)
	}
	if r.ImageKey == "" {
		return nil
	}
	for _, img := range images {
		if err := img.Signatures.Verify(r.TrustedKey(), img.Image.Root.Digest); err != nil {
			return fmt.Errorf("image %s: %w", img.Image.Name, err)
		}
	}
	return nil
}
