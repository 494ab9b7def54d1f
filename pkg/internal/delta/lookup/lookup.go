// Package lookup is the request with which a client asks an image store for a delta. The answer has the delta's
// digest, and the client then downloads it like any other blob.
package lookup

import (
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/node/registry"
)

const (
	// A lookup has the form of a request for a manifest by name and tag. So every image mirror forwards it, also an
	// older one, and an older image store responds with 404. No image can have such a name.
	namePrefix = "_delta/"
	// tag is the version of the lookup. It implies delta.Format 1.
	tag = "v1"
	// MediaType is that of an Answer.
	MediaType = "application/vnd.yurtadm.delta-lookup.v1+json"
	// MaxBases is the largest number of bases in a Query.
	MaxBases = 4
)

// Query asks for a delta between the decompressed contents of two blobs.
type Query struct {
	Target v1.Hash
	// Bases are the blobs whose content the client has. The image store uses the first one that it has too.
	Bases []v1.Hash
}

// Ref returns the resource whose content is the Answer.
func (q Query) Ref() registry.Ref {
	digests := []string{q.Target.Hex}
	for _, base := range q.Bases[:min(len(q.Bases), MaxBases)] {
		digests = append(digests, base.Hex)
	}
	return registry.Ref{Kind: registry.Manifest, Name: namePrefix + strings.Join(digests, "-"), Tag: tag}
}

// ParseRef is the reverse of Query.Ref. It returns false for any other resource.
func ParseRef(ref registry.Ref) (Query, bool) {
	name, isLookup := strings.CutPrefix(ref.Name, namePrefix)
	if count := strings.Count(name, "-"); !isLookup || ref.Tag != tag || count < 1 || count > MaxBases {
		return Query{}, false
	}
	var digests []v1.Hash
	for hex := range strings.SplitSeq(name, "-") {
		digest, err := v1.NewHash("sha256:" + hex)
		if err != nil {
			return Query{}, false
		}
		digests = append(digests, digest)
	}
	return Query{Target: digests[0], Bases: digests[1:]}, true
}

// Status is the outcome of a lookup.
type Status string

// The outcomes.
const (
	Ready Status = "Ready"
	// Pending means that the client should ask again.
	Pending Status = "Pending"
	// None means that the client should download the whole blob.
	None Status = "None"
)

// Answer is the response to a Query. The other fields are set only if Status is Ready.
type Answer struct {
	Status Status `json:"status"`
	// Base is the one of the Query's bases that the delta was made from.
	Base v1.Hash `json:"base,omitzero"`
	// Digest and Size describe the delta.
	Digest v1.Hash `json:"digest,omitzero"`
	Size   int64   `json:"size,omitempty"`
	// ContentSize is the size of the delta's result.
	ContentSize int64 `json:"contentSize,omitempty"`
}

// Blob returns the descriptor of the delta.
func (a Answer) Blob() v1.Descriptor { return v1.Descriptor{Digest: a.Digest, Size: a.Size} }
