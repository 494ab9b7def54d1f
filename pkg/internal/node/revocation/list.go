// Package revocation denies revoked nodes and users, which were removed from the cluster, access to a control plane.
package revocation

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
	// SavedFile is where a control plane saves its List.
	SavedFile = nodeconfig.StateDir + "/removed-nodes.json"
	// PreRestoreFile exists during a restore, and contains the list from before the restore. The nodes in that list
	// stay revoked while the API still has the older list from the backup.
	PreRestoreFile = SavedFile + preRestoreSuffix

	preRestoreSuffix = ".restore"
)

// savedVersion is the format version of a List's file.
const savedVersion = 1

type savedList struct {
	Version int                     `json:"version"`
	Nodes   nodeconfig.RevokedNodes `json:"nodes"`
}

// List is a control plane's copy of the list of revoked nodes. It must work without the API server,
// because the API server calls it as an authorization webhook.
type List struct {
	// File stores the list, so that it is enforced immediately after a restart.
	File string

	mu    sync.RWMutex
	nodes nodeconfig.RevokedNodes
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
func Parse(data []byte) (nodeconfig.RevokedNodes, error) {
	var content savedList
	if err := json.Unmarshal(data, &content); err != nil {
		return nil, err
	}
	if content.Version != savedVersion {
		return nil, fmt.Errorf("it has version %d, expected %d", content.Version, savedVersion)
	}
	return content.Nodes, nil
}

// Marshal returns the content of a List's file.
func Marshal(nodes nodeconfig.RevokedNodes) ([]byte, error) {
	return json.Marshal(savedList{Version: savedVersion, Nodes: nodes})
}

// Apply enforces the content of nodeconfig.RevokedNodesConfigMap, even if saving it fails.
func (l *List) Apply(source watch.ConfigMap) error {
	if err := checkFormat(source); err != nil {
		return fmt.Errorf("%w: upgrade this control plane", err)
	}
	l.set(source.Data)
	return durable.WriteJSON(l.File, savedList{Version: savedVersion, Nodes: source.Data})
}

func checkFormat(source watch.ConfigMap) error {
	if format := source.Metadata.Annotations[nodeconfig.FormatAnnotation]; format != "" && format != nodeconfig.APIVersion {
		return fmt.Errorf("it has the format %q, but this yurt-node supports %q", format, nodeconfig.APIVersion)
	}
	return nil
}

func (l *List) set(nodes nodeconfig.RevokedNodes) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nodes = nodes
}

// Check returns an error for the certificate of a revoked node.
func (l *List) Check(certificate *x509.Certificate) error {
	name, isNode := trust.NodeName(certificate)
	if !isNode {
		return nil
	}
	return l.check(name, nodeconfig.CredentialID(certificate.Raw))
}

func (l *List) check(name, credentialID string) error {
	if l.isListed(func(list nodeconfig.RevokedNodes) bool { return list.IsRevoked(name, credentialID) }) {
		return fmt.Errorf("the node %s was removed from the cluster: to join it again, run yurtadm reset on it, then yurtadm join with a new token", name)
	}
	return nil
}

// checkUser returns an error for a user that yurtadm user remove has removed.
func (l *List) checkUser(name, uid string) error {
	if l.isListed(func(list nodeconfig.RevokedNodes) bool { return list.IsUserRevoked(uid) }) {
		return fmt.Errorf("the user %s was removed from the cluster", name)
	}
	return nil
}

func (l *List) isListed(in func(nodeconfig.RevokedNodes) bool) bool {
	var beforeRestore nodeconfig.RevokedNodes
	if data, err := os.ReadFile(l.File + preRestoreSuffix); err == nil {
		beforeRestore, _ = Parse(data)
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return in(l.nodes) || in(beforeRestore)
}
