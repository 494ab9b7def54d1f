// Package backup writes and reads the file that holds a cluster's backup.
//
// The file consists of a header line with the format version, a ZIP archive, and a trailer line with the
// SHA-256 digest of everything before it. So it is written in one pass, its parts can be read in any order,
// and unzip can open it. An encrypted backup is that file encrypted with age, and is decrypted only in memory.
package backup

import (
	"path"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

const (
	format        = 1
	headerFormat  = "yurtadm backup, format %d\n"
	trailerPrefix = "\nend of backup, sha256:"
	trailerSize   = int64(len(trailerPrefix) + 64 + len("\n"))

	// A part is one file in the ZIP archive.
	manifestPart = "backup.json"
	recordPart   = "record.json"
	snapshotPart = "etcd.db"
	indexPart    = "index.json"
)

// Info is the metadata of a backup.
type Info struct {
	Cluster    string    `json:"cluster"`
	Time       time.Time `json:"time"`
	Kubernetes string    `json:"kubernetes"`
	Etcd       string    `json:"etcd"`
}

// Contents are the parts of a backup that fit in memory.
type Contents struct {
	Info
	// Record is the cluster record.
	Record map[string][]byte
	PKI    *pki.ClusterKeys
	// ImageStoreIndex is the image store's index.json.
	ImageStoreIndex []byte
}

type manifest struct {
	Info
	SnapshotDigest v1.Hash `json:"snapshotDigest"`
}

func keyPartName(file pki.KeyFile) string {
	return path.Join("pki", strings.TrimPrefix(file.Path, pki.Dir))
}

func trailer(digest v1.Hash) string { return trailerPrefix + digest.Hex + "\n" }
