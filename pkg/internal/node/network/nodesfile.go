package network

import (
	"io/fs"
	"os"
)

// NodesFile reads the node list that the pod network daemon saves in Dir. So other programs on the host need no watch
// of their own.
type NodesFile struct {
	Dir   string
	Nodes Nodes

	last fs.FileInfo
}

// Reload updates Nodes if the file was replaced by a valid one, and reports whether it did.
func (f *NodesFile) Reload() bool {
	info, err := os.Stat(savedPath(f.Dir))
	if err != nil || f.last != nil && os.SameFile(info, f.last) && info.ModTime().Equal(f.last.ModTime()) {
		return false
	}
	f.last = info
	nodes, err := loadNodes(f.Dir)
	if err == nil {
		f.Nodes = nodes
	}
	return err == nil
}
