package store

import (
	"encoding/json"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ReportFormat is the version of Report.
const ReportFormat = 1

// Report is the result of checking one control plane's image store.
type Report struct {
	Format int `json:"format"`
	// Intact are the blobs that match their digests.
	Intact []v1.Hash `json:"intact"`
	// IndexFault is "missing" or "corrupt" if the index cannot be used. Incomplete is then empty.
	IndexFault string            `json:"indexFault,omitempty"`
	Incomplete []IncompleteImage `json:"incomplete,omitempty"`
}

// IncompleteImage is an image of the index with blobs that are corrupt or missing.
type IncompleteImage struct {
	Name string        `json:"name"`
	Root v1.Descriptor `json:"root"`
	// IsClusterImage is set for a cluster image, which includes its container images.
	IsClusterImage bool `json:"cluster,omitempty"`
	// MissingBlobs lists the missing or corrupt blobs. If the manifest is one of them, only it is listed, because
	// the rest is then unknown.
	MissingBlobs []v1.Hash `json:"lacks"`
}

// Has reports whether the store has an intact copy of a blob.
func (r *Report) Has(digest v1.Hash) bool { return slices.Contains(r.Intact, digest) }

// IsIndexCorrupt reports whether ParseIndex fails for a reason other than a newer format.
func IsIndexCorrupt(data []byte) bool {
	var header struct {
		Annotations map[string]string `json:"annotations"`
	}
	if json.Unmarshal(data, &header) != nil {
		return true
	}
	if version, err := json.Number(header.Annotations[versionKey]).Int64(); err == nil && version > 0 && header.Annotations[versionKey] != formatVersion {
		return false
	}
	_, err := ParseIndex(data)
	return err != nil
}
