package managementserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

func parseDigest(text string) (v1.Hash, error) {
	digest, err := v1.NewHash(text)
	if err != nil || digest.Algorithm != "sha256" {
		return digest, management.Errorf(http.StatusBadRequest, "%q is not a SHA-256 digest", text)
	}
	return digest, nil
}

// readBlob also reads from the other control planes, because this one may not have copied the blob yet.
func (s *server) readBlob(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	digest, err := parseDigest(r.PathValue("digest"))
	if err := cmp.Or(c.Require(ctx, access.ManageImageStore, "read the image store"), err); err != nil {
		return err
	}
	blob, err := image.DirBlobs(s.StoreDir).Open(ctx, digest)
	if errors.Is(err, fs.ErrNotExist) {
		blob, err = s.openOnPeer(ctx, c, digest)
	}
	if err != nil {
		return err
	}
	defer blob.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, blob) // The client checks the digest.
	return nil
}

func (s *server) openOnPeer(ctx context.Context, c *caller, digest v1.Hash) (io.ReadCloser, error) {
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return nil, err
	}
	const fromStart = true
	content, err := s.otherImageStores(cluster.StoredRecord).Open(ctx, registry.Ref{Kind: registry.Blob, Digest: digest}, fromStart)
	if err != nil {
		return nil, management.Errorf(http.StatusNotFound, "blob %s: %v", digest, err)
	}
	return content, nil
}

// startUpload checks the images before it accepts any of their blobs.
func (s *server) startUpload(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	limit, err := c.requireReleaser(ctx, "upload images")
	if err != nil {
		return err
	}
	upload, err := readJSON[management.Upload](w, r)
	if err != nil {
		return err
	}
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return err
	}
	if err := s.checkUpload(ctx, c, limit, cluster.StoredRecord, upload); err != nil {
		return err
	}
	blobs, err := listBlobs(ctx, upload)
	if err != nil {
		return err
	}
	missing, err := s.uploads.findMissing(ctx, c.user.Username, blobs)
	if err != nil {
		return err
	}
	if err := s.checkDiskSpace(ctx, missing); err != nil {
		return err
	}
	s.uploads.allow(c.user.Username, missing)
	return respond(w, management.UploadStatus{Missing: missing}, nil)
}

func (s *server) checkUpload(ctx context.Context, c *caller, limit *access.PoolLimit, record *state.Record, upload management.Upload) error {
	if len(upload.Containers) > 0 {
		if err := c.requireImageAdd(ctx, record, limit); err != nil {
			return err
		}
	}
	index, err := s.readLocalIndex()
	if err != nil {
		return err
	}
	for _, signed := range upload.ClusterImages {
		// The blobs of an image that the store already lists are sent again to repair them.
		if err := checkSignature(record, signed); err != nil && !index.HasClusterImage(signed.Root.Digest) {
			return err
		}
	}
	return nil
}

// listBlobs returns the blobs that an upload's manifests reference.
func listBlobs(ctx context.Context, upload management.Upload) ([]v1.Descriptor, error) {
	manifests := image.MemoryBlobs{}
	const noMediaType = ""
	for _, manifest := range upload.Manifests {
		manifests.Add(noMediaType, manifest)
	}
	blobs, err := image.Walk(ctx, manifests, upload.Roots()...)
	if err != nil {
		return nil, management.Errorf(http.StatusBadRequest, "the upload's manifests are invalid: %v", err)
	}
	for _, blob := range blobs {
		if _, err := parseDigest(blob.Digest.String()); err != nil {
			return nil, err
		}
	}
	return blobs, management.CheckUploadSize(blobs)
}

func (s *server) checkDiskSpace(ctx context.Context, missing []management.MissingBlob) error {
	needed := management.RemainingBytes(missing)
	if needed == 0 {
		return nil
	}
	available, err := host.UsableBytes(ctx, host.Local(), s.StoreDir)
	if err == nil && needed > available {
		return management.Errorf(http.StatusInsufficientStorage, "the images need %s, but control plane %s has %s to spare. Nothing was changed.\nfree some space in %s",
			ui.Bytes(needed), s.Node, ui.Bytes(max(available, 0)), s.StoreDir)
	}
	return err
}

func (s *server) writeBlob(w http.ResponseWriter, r *http.Request, c *caller) error {
	if _, err := c.requireReleaser(r.Context(), "upload images"); err != nil {
		return err
	}
	digest, err := parseDigest(r.PathValue("digest"))
	if err != nil {
		return err
	}
	offset, err := strconv.ParseUint(r.Header.Get(management.OffsetHeader), 10, 63)
	if err != nil {
		return management.Errorf(http.StatusBadRequest, "the header %s must be a number of bytes", management.OffsetHeader)
	}
	return s.uploads.write(blobPart{
		grantKey: grantKey{c.user.Username, digest}, offset: int64(offset), length: r.ContentLength, body: r.Body,
		interrupt: func() { _ = http.NewResponseController(w).SetReadDeadline(time.Now()) },
	})
}
