// Package store is the format of the image store that control planes keep: an OCI layout whose
// index lists cluster images and container images.
//
// A writer must store every blob before the index that references it, each with an atomic rename.
package store

import (
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// OCILayoutFileContent is the content of the file at OCILayoutFilePath.
const OCILayoutFileContent = `{"imageLayoutVersion":"1.0.0"}` + "\n"

// The paths below use slashes on every system, since they name files on Linux hosts.

// OCILayoutFilePath returns the file by which other tools recognise dir as an OCI layout.
func OCILayoutFilePath(dir string) string { return path.Join(dir, "oci-layout") }

// IndexPath returns the file that holds the Index.
func IndexPath(dir string) string { return path.Join(dir, image.IndexFile) }

// BlobDir returns the directory that holds the SHA-256 blobs.
func BlobDir(dir string) string { return path.Join(dir, "blobs", "sha256") }

// BlobPath returns the file that holds a blob.
func BlobPath(dir string, digest v1.Hash) string {
	return path.Join(dir, image.BlobPath(digest))
}
