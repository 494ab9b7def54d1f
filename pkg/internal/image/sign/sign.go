// Package sign creates and verifies signatures in cosign's format. It uses a key pair and needs no network.
package sign

import (
	"context"
	"crypto"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

const payloadType types.MediaType = "application/vnd.dev.cosign.simplesigning.v1+json"

const (
	signatureAnnotation = "dev.cosignproject.cosign/signature"
	signatureType       = "cosign container image signature"
)

// Tag returns the tag under which the signatures of an image are stored.
func Tag(root v1.Hash) string { return root.Algorithm + "-" + root.Hex + ".sig" }

// Signature is one layer of cosign's signature manifest. Signatures made by other tools are copied unchanged,
// even if this package cannot verify them.
type Signature struct {
	Payload []byte
	// Layer describes Payload. Its annotations hold the signature itself, and for a keyless one the
	// certificate, its chain and the transparency log's proof.
	Layer v1.Descriptor
}

// contains reports whether s has the payload and all annotations of other.
func (s Signature) contains(other Signature) bool {
	for key, value := range other.Layer.Annotations {
		if have, ok := s.Layer.Annotations[key]; !ok || have != value {
			return false
		}
	}
	return s.Layer.Digest == other.Layer.Digest && s.Layer.MediaType == other.Layer.MediaType
}

type payload struct {
	Critical struct {
		Identity struct {
			Reference string `json:"docker-reference"`
		} `json:"identity"`
		Image struct {
			Digest string `json:"docker-manifest-digest"`
		} `json:"image"`
		Type string `json:"type"`
	} `json:"critical"`
	Optional json.RawMessage `json:"optional"`
}

// Signatures are all signatures of one image.
type Signatures []Signature

// Sign returns s plus a signature by signer, unless signer has already signed the image.
func (s Signatures) Sign(signer crypto.Signer, img *image.Image) (Signatures, error) {
	verify, err := newVerifier(signer.Public())
	if err != nil || s.isSignedBy(verify, img.Root.Digest) {
		return s, err
	}
	var p payload
	p.Critical.Identity.Reference, p.Critical.Image.Digest, p.Critical.Type = img.Name, img.Root.Digest.String(), signatureType
	data, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	value, err := signer.Sign(rand.Reader, digest(data), crypto.SHA256)
	layer := image.MemoryBlobs{}.Add(payloadType, data)
	layer.Annotations = map[string]string{signatureAnnotation: base64.StdEncoding.EncodeToString(value)}
	return s.Merge(Signatures{{Payload: data, Layer: layer}}), err
}

// Merge returns the signatures of both lists without duplicates. Of two copies it keeps the one with more annotations.
func (s Signatures) Merge(more Signatures) Signatures {
	all := slices.Clone(s)
	for _, signature := range more {
		if all.ContainsAll(Signatures{signature}) {
			continue
		}
		if at := slices.IndexFunc(all, signature.contains); at >= 0 {
			all[at] = signature
		} else {
			all = append(all, signature)
		}
	}
	return all
}

// ContainsAll reports whether s already has every signature in others.
func (s Signatures) ContainsAll(others Signatures) bool {
	return !slices.ContainsFunc(others, func(other Signature) bool {
		return !slices.ContainsFunc(s, func(have Signature) bool { return have.contains(other) })
	})
}

// Verify checks that the owner of a PEM public key has signed the image with the digest root.
func (s Signatures) Verify(publicKey []byte, root v1.Hash) error {
	verify, err := parsePublicKey(publicKey)
	switch {
	case err != nil:
		return err
	case len(s) == 0:
		return errors.New("the image is not signed, but an image key is set: sign it with `yurtadm image sign`")
	case !s.isSignedBy(verify, root):
		return errors.New("no signature of the image matches the image key: it was signed with another key, or modified after signing")
	}
	return nil
}

func (s Signatures) isSignedBy(verify verifier, root v1.Hash) bool {
	return slices.ContainsFunc(s, func(signature Signature) bool {
		var p payload
		value, err := base64.StdEncoding.DecodeString(signature.Layer.Annotations[signatureAnnotation])
		return err == nil && signature.Layer.MediaType == payloadType && verify(signature.Payload, value) && json.Unmarshal(signature.Payload, &p) == nil &&
			p.Critical.Type == signatureType && p.Critical.Image.Digest == root.String()
	})
}

// Read returns the signatures in a manifest.
func Read(ctx context.Context, blobs image.Blobs, desc v1.Descriptor) (Signatures, error) {
	manifest, err := image.ReadJSON[v1.Manifest](ctx, blobs, desc)
	if err != nil {
		return nil, err
	}
	if _, err := image.ReadBlob(ctx, blobs, manifest.Config); err != nil {
		return nil, err
	}
	var signatures Signatures
	for _, layer := range manifest.Layers {
		data, err := image.ReadBlob(ctx, blobs, layer)
		if err != nil {
			return nil, err
		}
		signatures = append(signatures, Signature{Payload: data, Layer: layer})
	}
	return signatures, nil
}

// Write adds the signatures to blobs as a manifest, and returns its descriptor.
func (s Signatures) Write(blobs image.MemoryBlobs) (v1.Descriptor, error) {
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	config := v1.ConfigFile{RootFS: v1.RootFS{Type: "layers"}}
	for _, signature := range s {
		layer := signature.Layer
		blobs.Add(layer.MediaType, signature.Payload)
		manifest.Layers = append(manifest.Layers, layer)
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, layer.Digest)
	}
	var err error
	if manifest.Config, err = image.AddJSON(blobs, types.OCIConfigJSON, config); err != nil {
		return v1.Descriptor{}, err
	}
	return image.AddJSON(blobs, manifest.MediaType, manifest)
}
