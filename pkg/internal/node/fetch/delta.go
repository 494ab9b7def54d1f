package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// maxLookups is how often a lookup is tried while the whole blob is available.
const maxLookups = 3

// installFromDelta builds a file from its version in another release. If it returns false and no error, the caller
// should download the whole blob. It returns an error only if that would fail too.
func (m Mirror) installFromDelta(ctx context.Context, transport http.RoundTripper, file image.File) (bool, error) {
	if m.needsNoDownload(file) {
		return false, nil
	}
	bases := m.findBases(file)
	answer, err := m.findDelta(ctx, transport, file.Blob, lists.Map(bases, func(base image.File) v1.Hash { return base.Blob.Digest }))
	if err == nil && (answer.Status != lookup.Ready || m.remainingBytes(file.Blob) <= answer.Size) {
		return false, nil
	}
	if err == nil {
		base := bases[slices.IndexFunc(bases, func(base image.File) bool { return base.Blob.Digest == answer.Base })]
		err = m.downloadAndApply(ctx, transport, file, base, answer.Blob())
	}
	if err == nil {
		m.Log.Info("installed from a delta", "file", file.Path, "bytes", answer.Size, "wholeBytes", file.Blob.Size)
		return true, nil
	}
	if _, offline := errors.AsType[retryableError](err); offline || ctx.Err() != nil {
		return false, fmt.Errorf("install %s: %w", file.Path, err)
	}
	m.Log.Warn("cannot use a delta, so the whole file is downloaded", "file", file.Path, "cause", err)
	return false, nil
}

// needsNoDownload reports whether the host has the file with another mode, or its whole blob. Both work offline.
func (m Mirror) needsNoDownload(file image.File) bool {
	if info, err := os.Lstat(file.Path); err == nil {
		if file.Mode = info.Mode(); TargetFile(file).Matches() {
			return true
		}
	}
	return m.remainingBytes(file.Blob) <= 0
}

// findBases returns the intact, other versions of a file in the host's releases. That of the current release is first,
// so that the nodes of a pool ask for the same delta.
func (m Mirror) findBases(file image.File) []image.File {
	if file.Blob.Size < delta.MinBlobSize {
		return nil
	}
	others, _ := filepath.Glob(filepath.Join(m.ReleaseRootDir, "releases", "*"))
	var bases []image.File
	for _, dir := range append([]string{filepath.Join(m.ReleaseRootDir, filepath.Base(release.CurrentLink))}, others...) {
		data, _ := os.ReadFile(filepath.Join(dir, release.ManifestFile))
		installed, err := release.Parse[release.Release](data)
		if err != nil {
			continue
		}
		for _, base := range installed.Files {
			isKnown := slices.ContainsFunc(bases, func(known image.File) bool { return known.Digest == base.Digest })
			if isKnown || len(bases) == lookup.MaxBases || base.Digest == file.Digest || !strings.HasSuffix(file.Path, base.Path) {
				continue
			}
			if base.Path = filepath.Join(dir, base.Path); TargetFile(base).Matches() {
				bases = append(bases, base)
			}
		}
	}
	return bases
}

// remainingBytes returns how much of a blob an earlier download has left.
func (m Mirror) remainingBytes(blob v1.Descriptor) int64 {
	if info, err := os.Stat(filepath.Join(m.ReleaseRootDir, downloadsDir, blob.Digest.Hex)); err == nil {
		return blob.Size - info.Size()
	}
	return blob.Size
}

// findDelta waits for the end of an outage, since otherwise a short one would cost the whole blob.
func (m Mirror) findDelta(ctx context.Context, transport http.RoundTripper, blob v1.Descriptor, bases []v1.Hash) (lookup.Answer, error) {
	for attempt := 1; ; attempt++ {
		answer, err := lookup.Client{URL: m.URL, Transport: transport}.Find(ctx, blob, bases)
		if !errors.Is(err, lookup.ErrUnavailable) || attempt == maxLookups {
			return answer, err
		}
		m.Log.Info("waiting for the image store", "blob", blob.Digest, "cause", err)
		delays := backoff.ExponentialBackOff{InitialInterval: minRetryDelay, Multiplier: 1.5, MaxInterval: maxRetryDelay}
		for start := time.Now(); !m.responds(ctx, transport, blob); {
			if time.Since(start) > m.RetryTimeout {
				return lookup.Answer{}, retryableError{err}
			}
			if err := sleep(ctx, delays.NextBackOff()); err != nil {
				return lookup.Answer{}, err
			}
		}
	}
}

// responds reports whether an image store answers a request for a blob.
func (m Mirror) responds(ctx context.Context, transport http.RoundTripper, blob v1.Descriptor) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, m.URL+registry.Ref{Kind: registry.Blob, Digest: blob.Digest}.Path(), nil)
	if err != nil {
		return false
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode < http.StatusInternalServerError
}

func (m Mirror) downloadAndApply(ctx context.Context, transport http.RoundTripper, file, base image.File, blob v1.Descriptor) error {
	// The name starts with the file's blob, so that RemovePartialDownloads knows which release needs it.
	partial, err := openDownloadAs(ctx, filepath.Join(m.ReleaseRootDir, downloadsDir), file.Blob.Digest.Hex+"."+blob.Digest.Hex, blob)
	if err != nil {
		return err
	}
	if err := partial.fetchAndVerify(ctx, m, transport); err != nil {
		_, offline := errors.AsType[retryableError](err)
		removeFile := !offline && ctx.Err() == nil
		partial.close(removeFile)
		return err
	}
	defer func() { partial.close(ctx.Err() == nil) }()
	baseFile, err := os.Open(base.Path)
	if err != nil {
		return err
	}
	defer baseFile.Close()
	// Ensure verifies the result against the release's digest before the file gets its name.
	_, err = TargetFile(file).Ensure(func() (io.ReadCloser, error) {
		result, w := io.Pipe()
		go func() {
			w.CloseWithError(delta.Apply(ctx, w, io.NewSectionReader(baseFile, 0, base.Size), io.NewSectionReader(partial.file, 0, partial.size), file.Size))
		}()
		return result, nil
	})
	return err
}
