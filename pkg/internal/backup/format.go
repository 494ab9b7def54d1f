// Package backup writes and reads the file that holds a cluster's backup.
//
// The file is a line that names its format, a ZIP archive, and a line with the SHA-256 digest of all
// before it. So it is written in one pass, its parts are read in any order, and unzip opens it. An
// encrypted backup is that file inside age's format, and is only ever decrypted in memory.
package backup

import (
	"path"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

const (
	format     = 1
	headLayout = "yurtadm backup, format %d\n"
	sealPrefix = "\nend of backup, sha256:"
	sealSize   = int64(len(sealPrefix) + 64 + len("\n"))

	manifestPart = "backup.json"
	recordPart   = "record.json"
	snapshotPart = "etcd.db"
	indexPart    = "index.json"
)

// Info says what a backup is of.
type Info struct {
	Cluster    string    `json:"cluster"`
	Time       time.Time `json:"time"`
	Kubernetes string    `json:"kubernetes"`
	Etcd       string    `json:"etcd"`
}

// Contents are the parts of a backup that fit in memory.
type Contents struct {
	Info
	// Record is the cluster's own record of itself.
	Record map[string][]byte
	PKI    *pki.Shared
	// Index is the image store's index.json.
	Index []byte
}

type manifest struct {
	Info
	SnapshotDigest v1.Hash `json:"snapshotDigest"`
}

func keyPart(file pki.File) string { return path.Join("pki", strings.TrimPrefix(file.Path, pki.Dir)) }

func seal(digest v1.Hash) string { return sealPrefix + digest.Hex + "\n" }
