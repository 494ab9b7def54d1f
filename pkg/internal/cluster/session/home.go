package session

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Home is the operator's local directory of saved clusters. It only avoids repeating flags: each cluster is
// the source of truth.
type Home string

// DefaultHome returns $YURTADM_HOME, or ~/.yurtadm if that is not set.
func DefaultHome() (Home, error) {
	if dir := os.Getenv("YURTADM_HOME"); dir != "" {
		return Home(dir), nil
	}
	userHome, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: set YURTADM_HOME", err)
	}
	return Home(filepath.Join(userHome, ".yurtadm")), nil
}

func (h Home) dir(name string) string { return filepath.Join(string(h), "clusters", name) }

func (h Home) clusterfile(name string) string { return filepath.Join(h.dir(name), "Clusterfile") }

func (h Home) kubeconfig(name string) string { return filepath.Join(h.dir(name), "kubeconfig") }

// Names lists the saved clusters.
func (h Home) Names() ([]string, error) {
	entries, err := os.ReadDir(h.dir(""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		if _, err := os.Stat(h.clusterfile(entry.Name())); err == nil {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// Load reads the named cluster. The name may be empty if only one cluster is saved.
func (h Home) Load(name string) (*clusterfile.Cluster, error) {
	names, err := h.Names()
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, fmt.Errorf("no cluster found in %s\ncreate one with yurtadm init, or specify its Clusterfile with -f", h)
	case name == "" && len(names) > 1:
		return nil, fmt.Errorf("there are several clusters: %s\nselect one with --cluster", strings.Join(names, ", "))
	case name == "":
		name = names[0]
	case !slices.Contains(names, name):
		return nil, fmt.Errorf("cluster %q not found\n--cluster must be one of: %s", name, strings.Join(names, ", "))
	}
	spec, _, err := clusterfile.Load(h.clusterfile(name))
	if err != nil {
		return nil, err
	}
	spec.Default()
	spec.CACertHash = cmp.Or(spec.CACertHash, h.kubeconfigCAHash(name))
	return spec, nil
}

// kubeconfigCAHash returns the hash of the CA in a cluster's saved kubeconfig, or "". It identifies a
// cluster whose Clusterfile was saved without metadata.caCertHash.
func (h Home) kubeconfigCAHash(name string) string {
	kubeconfig, err := clientcmd.LoadFromFile(h.kubeconfig(name))
	if err != nil {
		return ""
	}
	for _, cluster := range kubeconfig.Clusters {
		if hash, err := state.HashCACert(cluster.CertificateAuthorityData); err == nil {
			return hash
		}
	}
	return ""
}

// SavedKubeconfig returns the path of the named cluster's kubeconfig. The name may be empty, as for Load.
func (h Home) SavedKubeconfig(name string) (string, error) {
	spec, err := h.Load(name)
	if err != nil {
		return "", err
	}
	return h.kubeconfig(spec.Name), nil
}

// CheckNameAvailable prevents a cluster from overwriting the directory of another cluster with the same name. Overwriting
// is allowed if the new cluster runs on the saved cluster's control planes, because it has then replaced that cluster.
func (h Home) CheckNameAvailable(spec *clusterfile.Cluster, cluster state.ClusterID) error {
	saved, err := h.Load(spec.Name)
	if err != nil {
		return nil // Nothing usable would be lost.
	}
	replaced := slices.ContainsFunc(state.ControlPlanes(saved), func(controlPlane clusterfile.Host) bool { return state.FindHost(spec, controlPlane.Address) != nil })
	if replaced || cluster.CACertHash != "" && cluster.CACertHash == saved.CACertHash {
		return nil
	}
	return fmt.Errorf("you already have a cluster named %s, on other hosts\nuse a different name, or remove %s if that cluster no longer exists",
		spec.Name, h.dir(spec.Name))
}

// RemoveCluster removes the saved files of a deleted cluster, unless they belong to another cluster with the same name.
func (h Home) RemoveCluster(spec *clusterfile.Cluster, cluster state.ClusterID) error {
	saved, err := h.Load(spec.Name)
	if err == nil && (h.CheckNameAvailable(spec, cluster) != nil || cluster.CACertHash != "" && cmp.Or(saved.CACertHash, cluster.CACertHash) != cluster.CACertHash) {
		return nil
	}
	return os.RemoveAll(h.dir(spec.Name))
}

// SpecWithSSHSettings returns a copy of the cluster's spec with this operator's SSH settings.
func (s *Session) SpecWithSSHSettings() *clusterfile.Cluster {
	spec := state.CloneSpec(s.StoredRecord.Spec)
	spec.Generation, spec.ImageKey = s.StoredRecord.Generation, "" // The cluster record stores the key.
	spec.CACertHash = s.Cluster.CACertHash
	if !spec.HasDeletionProtection() {
		spec.DeletionProtection = nil // Applying a file with false would disable protection that was enabled later.
	}
	if s.LocalClusterfile != nil {
		spec.SSH = s.sshFlags.WithDefaults(s.LocalClusterfile.SSH)
	}
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = s.SSHSettings(h)
	}
	return spec
}

// Export returns the cluster's spec as a Clusterfile, without SSH passwords.
func (s *Session) Export() ([]byte, error) {
	if err := s.RequireRecord(); err != nil {
		return nil, err
	}
	spec := s.SpecWithSSHSettings()
	spec.ImageKey = s.StoredRecord.ImageKey
	return clusterfile.Marshal(spec)
}

// LegacyBackupsToReport returns the unencrypted backups that earlier yurtadm versions left in the home directory
// during upgrades. It writes a marker file, so it returns them only once.
func (h Home) LegacyBackupsToReport() []string {
	dir := filepath.Join(string(h), "backups")
	names, _ := fs.Glob(os.DirFS(dir), "*-before-*.backup")
	if marker := filepath.Join(dir, ".reported"); len(names) == 0 || IsFile(marker) || writePrivateFile(marker, []byte("\n")) != nil {
		return nil
	}
	return lists.Map(names, func(name string) string { return filepath.Join(dir, name) })
}

// IsFile reports whether there is a file at a path on this machine.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// SaveToHome writes the kubeconfig, and the cluster's spec with this operator's SSH settings, to the home directory.
func (s *Session) SaveToHome() error {
	if s.LocalClusterfile == nil || s.StoredRecord == nil || s.usesKubeconfigFlag {
		return nil
	}
	spec := s.SpecWithSSHSettings()
	if err := s.Home.CheckNameAvailable(spec, s.Cluster); err != nil {
		s.Out.Warn("the cluster is not saved for later commands: " + err.Error())
		return nil
	}
	file, err := clusterfile.Marshal(spec)
	if err != nil {
		return err
	}
	kubeconfig, err := clientcmd.Write(*s.kubeconfig)
	if err != nil {
		return err
	}
	return errors.Join(writePrivateFile(s.Home.kubeconfig(spec.Name), kubeconfig), writePrivateFile(s.Home.clusterfile(spec.Name), file))
}

func writePrivateFile(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, 0o600, data)
}
