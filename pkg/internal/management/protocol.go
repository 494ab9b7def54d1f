// Package management is the protocol and the client of the management API. Control planes serve it on the image
// store's port, for work that the Kubernetes API cannot do and that would otherwise need SSH or the cluster record.
package management

import (
	"errors"
	"fmt"
	"net/http"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/sign"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// The paths below nodeconfig.ManagementPath.
const (
	HealthPath    = "healthz"
	BlobsPath     = "blobs/" // and a digest
	UploadsPath   = "uploads"
	IndexPath     = "index"
	BackupsPath   = "backups"
	QueriesPath   = "queries/" // and a Query
	CommandsPath  = "commands"
	AuthorizePath = "commands/authorize"
)

// OffsetHeader is the position in a blob at which a request's body starts.
const OffsetHeader = "Upload-Offset"

const (
	// MaxUploadBytes limits the total size of the images in an Upload.
	MaxUploadBytes = 32 << 30
	// MaxRequestBytes limits a request that is not a blob.
	MaxRequestBytes = 16 << 20
)

// ErrNoManagementAPI means that the control planes have no management API.
var ErrNoManagementAPI = errors.New("the cluster's image is too old to have the management API, which replaces SSH\n" +
	"run yurtadm upgrade --all over SSH, with an image from this yurtadm version")

// Error is a request's failure, as the server has reported it.
type Error struct {
	// Code is the HTTP status code.
	Code    int    `json:"-"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with an HTTP status code.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// Upload describes images that are to be added to the image store. The server accepts only their blobs.
type Upload struct {
	ClusterImages []SignedImage          `json:"clusterImages,omitempty"`
	Containers    []image.ContainerImage `json:"containers,omitempty"`
	// Manifests are the images' OCI indexes and manifests. They tell the server all blobs and sizes in advance.
	Manifests [][]byte `json:"manifests,omitempty"`
}

// SignedImage is a cluster image with its signatures, if it has any.
type SignedImage struct {
	Root       v1.Descriptor   `json:"root"`
	Signatures sign.Signatures `json:"signatures,omitempty"`
}

// Roots returns the descriptors that reference all blobs of the upload.
func (u Upload) Roots() (roots []v1.Descriptor) {
	for _, signed := range u.ClusterImages {
		roots = append(roots, signed.Root)
	}
	for _, container := range u.Containers {
		roots = append(roots, container.Roots()...)
	}
	return roots
}

// CheckUploadSize rejects blobs that are larger than MaxUploadBytes together.
func CheckUploadSize(blobs []v1.Descriptor) error {
	remaining := int64(MaxUploadBytes)
	for _, blob := range blobs {
		if blob.Size < 0 {
			return Errorf(http.StatusBadRequest, "blob %s has a negative size", blob.Digest)
		}
		if remaining -= blob.Size; remaining < 0 {
			return Errorf(http.StatusRequestEntityTooLarge, "the images are larger than %s, the limit for one upload without SSH. Nothing was changed.\n"+
				"add them in several parts, or over SSH", ui.Bytes(MaxUploadBytes))
		}
	}
	return nil
}

// UploadStatus is the response to an Upload.
type UploadStatus struct {
	Missing []MissingBlob `json:"missing"`
}

// MissingBlob is a blob of which the server has only the bytes before Offset.
type MissingBlob struct {
	Blob   v1.Descriptor `json:"blob"`
	Offset int64         `json:"offset"`
}

// Index holds the image store's index, in the store's format.
type Index struct {
	Data []byte `json:"data"`
	// IsReplicated is set in a response if most control planes have this generation.
	IsReplicated bool `json:"replicated,omitempty"`
}

// IndexUpdate replaces the index with the next generation. Added has the images that are new in it.
type IndexUpdate struct {
	Index Index  `json:"index"`
	Added Upload `json:"added"`
}

// Backup names a backup that a control plane has taken.
type Backup struct {
	Name string `json:"name"`
	Node string `json:"node"`
}
