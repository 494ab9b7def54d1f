package layerdelta

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/containerd"
)

// maxIndexDepth is how many indexes may be above a manifest.
const maxIndexDepth = 2

// errUnsupported is the error for an image that only containerd itself can unpack.
var errUnsupported = errors.New("the image has no ordinary layers for this platform")

// imageName is a name as containerd completes it.
type imageName struct{ repository, tag, digest string }

func parseName(name string) (parsed imageName) {
	parsed.repository, parsed.digest, _ = strings.Cut(name, "@")
	parsed.tag = "latest"
	if colon := strings.LastIndex(parsed.repository, ":"); colon > strings.LastIndex(parsed.repository, "/") {
		parsed.repository, parsed.tag = parsed.repository[:colon], parsed.repository[colon+1:]
	}
	host, path, hasSlash := strings.Cut(parsed.repository, "/")
	if !hasSlash || !strings.ContainsAny(host, ".:") && host != "localhost" {
		host, path = "docker.io", parsed.repository
	}
	if host == "docker.io" && !strings.Contains(path, "/") {
		path = "library/" + path
	}
	parsed.repository = host + "/" + path
	return parsed
}

// layer has the digests of a layer's blob, as in its manifest, and of its decompressed content.
type layer struct {
	blob   v1.Descriptor
	diffID v1.Hash
}

// platformImage is the variant of an image for this host.
type platformImage struct {
	config v1.Hash
	layers []layer
}

// document has the fields of an index, a manifest and a config that lead to the layers.
type document struct {
	Manifests []v1.Descriptor `json:"manifests"`
	Config    struct {
		Digest v1.Hash `json:"digest"`
	} `json:"config"`
	Layers []v1.Descriptor `json:"layers"`
	RootFS v1.RootFS       `json:"rootfs"`
}

func readDocument(ctx context.Context, from image.Blobs, digest v1.Hash) (data []byte, err error) {
	blob, err := from.Open(ctx, digest)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	if data, err = io.ReadAll(io.LimitReader(blob, image.MaxDocumentSize)); err != nil {
		return nil, err
	}
	if got, _, _ := v1.SHA256(bytes.NewReader(data)); got != digest {
		return nil, fmt.Errorf("blob %s is %w", digest, image.ErrCorrupt)
	}
	return data, nil
}

func loadImage(root v1.Hash, read func(v1.Hash) ([]byte, error)) (platformImage, error) {
	parse := func(digest v1.Hash) (parsed document, err error) {
		data, err := read(digest)
		if err == nil {
			err = json.Unmarshal(data, &parsed)
		}
		return parsed, err
	}
	manifest, err := parse(root)
	for depth := 0; err == nil && depth < maxIndexDepth; depth++ {
		if at := slices.IndexFunc(manifest.Manifests, isForThisHost); at >= 0 {
			manifest, err = parse(manifest.Manifests[at].Digest)
		}
	}
	if err != nil {
		return platformImage{}, err
	}
	if len(manifest.Layers) == 0 || slices.ContainsFunc(manifest.Layers, func(l v1.Descriptor) bool { return !l.MediaType.IsLayer() }) {
		return platformImage{}, errUnsupported
	}
	config, err := parse(manifest.Config.Digest)
	if err != nil {
		return platformImage{}, err
	}
	if len(config.RootFS.DiffIDs) != len(manifest.Layers) {
		return platformImage{}, errUnsupported
	}
	loaded := platformImage{config: manifest.Config.Digest}
	for i, blob := range manifest.Layers {
		loaded.layers = append(loaded.layers, layer{blob, config.RootFS.DiffIDs[i]})
	}
	return loaded, nil
}

// isForThisHost accepts only the baseline variants of amd64 and arm64, which containerd selects by default.
func isForThisHost(entry v1.Descriptor) bool {
	p := entry.Platform
	return p == nil || p.OS == "linux" && p.Architecture == runtime.GOARCH && slices.Contains([]string{"", "v1", "v8"}, p.Variant)
}

// otherVersions returns the newest images of a repository that containerd has, and the snapshotter that they use.
func otherVersions(ctx context.Context, client containerd.Client, repository string) (versions []platformImage, snapshotter string, err error) {
	images, err := client.ListImages(ctx)
	if err != nil {
		return nil, "", err
	}
	for _, img := range images {
		if parseName(img.Name).repository != repository || len(versions) == lookup.MaxBases {
			continue
		}
		version, err := loadImage(img.Root, func(digest v1.Hash) ([]byte, error) { return readDocument(ctx, client, digest) })
		if err != nil || slices.ContainsFunc(versions, func(known platformImage) bool { return known.config == version.config }) {
			continue
		}
		if name, err := client.Snapshotter(ctx, version.config); err == nil {
			versions, snapshotter = append(versions, version), cmp.Or(snapshotter, name)
		}
	}
	return versions, snapshotter, nil
}

// predecessor returns the layer of another version that is the best base for the target's layer at an index.
func predecessor(target platformImage, index int, other platformImage) (layer, bool) {
	// Layers are compared by content, because two versions may have compressed the same layer differently.
	byContent := func(l layer) v1.Descriptor { return v1.Descriptor{Digest: l.diffID, Size: l.blob.Size} }
	at, found := delta.Predecessor(lists.Map(target.layers, byContent), index, lists.Map(other.layers, byContent))
	return other.layers[at], found
}
