package source_test

import (
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// keylessSignature returns what `cosign sign` writes without a key.
func keylessSignature() mutate.Addendum {
	return mutate.Addendum{
		Layer: static.NewLayer([]byte(`{"critical": {}}`), "application/vnd.dev.cosign.simplesigning.v1+json"),
		Annotations: map[string]string{
			"dev.cosignproject.cosign/signature":   "c2lnbmVk",
			"dev.sigstore.cosign/certificate":      "-----BEGIN CERTIFICATE-----\nleaf",
			"dev.sigstore.cosign/chain":            "-----BEGIN CERTIFICATE-----\nroot",
			"dev.sigstore.cosign/bundle":           `{"SignedEntryTimestamp": "c2V0"}`,
			"dev.sigstore.cosign/rfc3161timestamp": `{"SignedRFC3161Timestamp": "dHM="}`,
		},
	}
}

func signatureTag(t *testing.T, repository string, c *source.ClusterImage) name.Tag {
	tag, err := name.NewTag(repository + ":" + sign.Tag(c.Image.Root.Digest))
	require.NoError(t, err)
	return tag
}

func putSignatures(t *testing.T, tag name.Tag, layers ...mutate.Addendum) {
	signatures, err := mutate.Append(empty.Image, layers...)
	require.NoError(t, err)
	require.NoError(t, remote.Write(tag, signatures))
}

func getSignatures(t *testing.T, tag name.Tag) []v1.Descriptor {
	signatures, err := remote.Image(tag)
	require.NoError(t, err)
	manifest, err := signatures.Manifest()
	require.NoError(t, err)
	return manifest.Layers
}

func TestOtherSignaturesAreCopiedUnchanged(t *testing.T) {
	_, host := imagetest.Registry(t)
	built, opts := buildSampleImage(t, "1"), newOptions(t)
	require.NoError(t, built.Push(t.Context(), host+"/site:1", opts))
	tag := signatureTag(t, host+"/site", built)
	putSignatures(t, tag, keylessSignature(), mutate.Addendum{Layer: static.NewLayer([]byte("{}"), "application/vnd.dsse.envelope.v1+json")})
	original := getSignatures(t, tag)

	signer, public := newKey(t)
	require.NoError(t, open(t, host+"/site:1", opts).Sign(t.Context(), signer, opts.LocalStore))
	copied := open(t, imagetest.Save(t, open(t, host+"/site:1", opts)), source.Options{Key: public})
	for _, repository := range []string{host + "/site", host + "/copy", host + "/copy"} {
		require.NoError(t, copied.Push(t.Context(), repository+":1", opts))
		all := getSignatures(t, signatureTag(t, repository, built))
		require.Len(t, all, 3)
		require.Equal(t, original, all[:2])
	}
}

func TestSignatureWithoutCertificateIsRepairedFromCompleteCopy(t *testing.T) {
	_, host := imagetest.Registry(t)
	built, opts, stripped := buildSampleImage(t, "1"), newOptions(t), keylessSignature()
	stripped.Annotations = map[string]string{"dev.cosignproject.cosign/signature": "c2lnbmVk"}
	for repository, signature := range map[string]mutate.Addendum{host + "/whole": keylessSignature(), host + "/stripped": stripped} {
		require.NoError(t, built.Push(t.Context(), repository+":1", opts))
		putSignatures(t, signatureTag(t, repository, built), signature)
	}
	open(t, host+"/stripped:1", opts)
	require.NoError(t, open(t, host+"/whole:1", opts).Push(t.Context(), host+"/stripped:1", opts))
	require.Equal(t, getSignatures(t, signatureTag(t, host+"/whole", built)), getSignatures(t, signatureTag(t, host+"/stripped", built)))
}
