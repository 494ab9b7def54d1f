package cluster

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// readImageKey returns a public key in one spelling, so that keys can be compared. No path gives no key.
func readImageKey(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the image key: %w", err)
	}
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "PUBLIC KEY" {
		return nil, fmt.Errorf("%s holds no public key\nthe image key is the public half of the pair, such as cosign.pub", path)
	}
	return pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}), nil
}

func (r *record) imageKey() []byte {
	if r.ImageKey == "" {
		return nil
	}
	return []byte(r.ImageKey)
}

// trust remembers a key, if one is given, and checks images against the cluster's.
func (r *record) trust(key []byte, replace bool, images ...*source.Cluster) error {
	if key != nil {
		if r.ImageKey != "" && !bytes.Equal(key, r.imageKey()) && !replace {
			return errors.New("the cluster trusts another image key\nleave the key out, or change it with yurtadm upgrade --image-key KEY --replace-image-key")
		}
		r.ImageKey = string(key)
	}
	if r.ImageKey == "" {
		return nil
	}
	for _, img := range images {
		if err := img.Signatures.Verify(r.imageKey(), img.Image.Root.Digest); err != nil {
			return fmt.Errorf("image %s: %w", img.Image.Name, err)
		}
	}
	return nil
}
