// Package removed keeps nodes that were removed from the cluster out of a control plane.
package removed

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// SavedFile is where a control plane keeps its List.
	SavedFile = nodeconfig.StateDir + "/removed-nodes.json"
	// RestoreFile exists during a restore, and holds the list from before it. The nodes that it refuses
	// stay out while the API still has the backup's list.
	RestoreFile = SavedFile + restoreSuffix

	restoreSuffix = ".restore"
)

const savedVersion = 1

type saved struct {
	Version int                `json:"version"`
	Nodes   nodeconfig.Removed `json:"nodes"`
}

// List is a control plane's copy of the removed nodes. It answers without the API server, which
// asks it.
type List struct {
	// File keeps the list in force from the moment of a restart.
	File string

	mu    sync.RWMutex
	nodes nodeconfig.Removed
}

// Load reads File, if it exists.
func (l *List) Load() error {
	data, err := os.ReadFile(l.File)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	nodes, err := Parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", l.File, err)
	}
	l.set(nodes)
	return nil
}

// Parse reads the content of a List's file.
func Parse(data []byte) (nodeconfig.Removed, error) {
	var content saved
	if err := json.Unmarshal(data, &content); err != nil {
		return nil, err
	}
	if content.Version != savedVersion {
		return nil, fmt.Errorf("it has version %d, want %d", content.Version, savedVersion)
	}
	return content.Nodes, nil
}

// Marshal returns the content of a List's file.
func Marshal(nodes nodeconfig.Removed) ([]byte, error) {
	return json.Marshal(saved{Version: savedVersion, Nodes: nodes})
}

// Apply puts the content of nodeconfig.RemovedConfigMap in force, even if it cannot then be saved.
func (l *List) Apply(source watch.ConfigMap) error {
	if format := source.Metadata.Annotations[nodeconfig.FormatAnnotation]; format != "" && format != nodeconfig.APIVersion {
		return fmt.Errorf("it has the format %q, and this yurt-node reads %q: upgrade this control plane", format, nodeconfig.APIVersion)
	}
	l.set(source.Data)
	return durable.WriteJSON(l.File, saved{Version: savedVersion, Nodes: source.Data})
}

func (l *List) set(nodes nodeconfig.Removed) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = nodes
}

// Check returns an error for the certificate of a node that was removed.
func (l *List) Check(certificate *x509.Certificate) error {
	name, isNode := trust.NodeName(certificate)
	if !isNode {
		return nil
	}
	return l.check(name, nodeconfig.CredentialID(certificate.Raw))
}

func (l *List) check(name, credentialID string) error {
	var beforeRestore nodeconfig.Removed
	if data, err := os.ReadFile(l.File + restoreSuffix); err == nil {
		beforeRestore, _ = Parse(data)
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.nodes.Refuses(name, credentialID) || beforeRestore.Refuses(name, credentialID) {
		return fmt.Errorf("the node %s was removed from the cluster: to join it again, run yurtadm reset on it, then yurtadm join with a new token", name)
	}
	return nil
}
