package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// download fetches a URL into the cache, unless it is already cached. checksum may be empty.
func (b *build) download(ctx context.Context, address, checksum string) (inputFile, error) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.User != nil {
		return inputFile{}, errors.New("the URL is invalid, or contains credentials, which would be written to the lock file")
	}
	pinned := cmp.Or(checksum, b.lockFile.current.Downloads[address])
	if pinned == "" && b.opts.Pinning < PinAll { // Only PinAll and PinUpdate may add a URL to the lock file.
		return inputFile{}, b.notPinnedError(address)
	}
	var want v1.Hash
	if pinned != "" {
		if want, err = v1.NewHash(pinned); err != nil {
			return inputFile{}, fmt.Errorf("the checksum %q is not sha256: and 64 hex digits", pinned)
		}
	}
	blob := v1.Descriptor{Digest: want}
	if info, err := os.Stat(b.cache.Path(image.BlobPath(want))); err == nil {
		blob.Size = info.Size()
	}
	if pinned == "" || !b.cache.Has(blob) {
		b.logf("Downloading %s", address)
		if blob, err = b.cache.Add(func(w io.Writer) error { return b.httpGet(ctx, w, address, want) }); err != nil {
			return inputFile{}, fmt.Errorf("%s: %w", address, err)
		}
	}
	if checksum == "" {
		b.lockFile.current.Downloads[address] = blob.Digest.String()
	}
	name := b.cache.Path(image.BlobPath(blob.Digest))
	return inputFile{
		displayName: address, name: path.Base("/" + parsed.Path), mode: 0o644, size: blob.Size,
		open: func() (*os.File, error) { return os.Open(name) },
	}, nil
}

// httpGet writes the body of a URL to w, and fails unless it has the digest want, if that is set.
func (b *build) httpGet(ctx context.Context, w io.Writer, address string, want v1.Hash) error {
	body, err := b.client.Download(ctx, address)
	if err != nil {
		return err
	}
	defer body.Close()
	got, _, err := v1.SHA256(io.TeeReader(body, w))
	if err == nil && want.Hex != "" && got != want {
		return fmt.Errorf("it is pinned to %s, but the server sent %s: if you trust the change, update the pinned checksum", want, got)
	}
	return err
}
