package state

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// TrustedKey returns the key that must have signed images, or nil.
func (r *Record) TrustedKey() []byte {
	if r.ImageKey == "" {
		return nil
	}
	return []byte(r.ImageKey)
}

// Trust remembers a key, if one is given, and checks images against the cluster's.
func (r *Record) Trust(key []byte, replace bool, images ...*source.Cluster) error {
	if key != nil {
		if r.ImageKey != "" && !bytes.Equal(key, r.TrustedKey()) && !replace {
			return errors.New("the cluster trusts another image key\nleave the key out, or change it with yurtadm upgrade --image-key KEY --replace-image-key")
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
