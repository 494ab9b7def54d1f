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

// Home is the operator's folder of clusters. It only saves flags: the truth is in each cluster.
type Home string

// DefaultHome is $YURTADM_HOME, or else ~/.yurtadm.
func DefaultHome() (Home, error) {
	if dir := os.Getenv("YURTADM_HOME"); dir != "" {
		return Home(dir), nil
	}
	user, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w: set YURTADM_HOME", err)
	}
	return Home(filepath.Join(user, ".yurtadm")), nil
}

func (h Home) dir(name string) string { return filepath.Join(string(h), "clusters", name) }

func (h Home) clusterfile(name string) string { return filepath.Join(h.dir(name), "Clusterfile") }

func (h Home) kubeconfig(name string) string { return filepath.Join(h.dir(name), "kubeconfig") }

// Names lists the clusters.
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

// Load reads the named cluster, or without a name the only one.
func (h Home) Load(name string) (*clusterfile.Cluster, error) {
	names, err := h.Names()
	switch {
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, fmt.Errorf("%s holds no cluster\nmake one with yurtadm init, or name its Clusterfile with -f", h)
	case name == "" && len(names) > 1:
		return nil, fmt.Errorf("there are several clusters: %s\npick one with --cluster", strings.Join(names, ", "))
	case name == "":
		name = names[0]
	case !slices.Contains(names, name):
		return nil, fmt.Errorf("there is no cluster %q\n--cluster takes one of: %s", name, strings.Join(names, ", "))
	}
	spec, _, err := clusterfile.Load(h.clusterfile(name))
	if err != nil {
		return nil, err
	}
	spec.Default()
	spec.CACertHash = cmp.Or(spec.CACertHash, h.kubeconfigCA(name))
	return spec, nil
}

// kubeconfigCA returns the hash of the CA in a cluster's saved kubeconfig, or "". It identifies a
// cluster whose Clusterfile was saved without metadata.caCertHash.
func (h Home) kubeconfigCA(name string) string {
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

// SavedKubeconfig returns the path of the named cluster's kubeconfig, or without a name the only one's.
func (h Home) SavedKubeconfig(name string) (string, error) {
	spec, err := h.Load(name)
	if err != nil {
		return "", err
	}
	return h.kubeconfig(spec.Name), nil
}

// CheckFree keeps one cluster from taking the folder of another with the same name. A cluster that
// is on the other's control planes has replaced it, and may.
func (h Home) CheckFree(spec *clusterfile.Cluster, cluster state.ClusterID) error {
	saved, err := h.Load(spec.Name)
	if err != nil {
		return nil // Nothing usable would be lost.
	}
	replaced := slices.ContainsFunc(state.ControlPlanes(saved), func(plane clusterfile.Host) bool { return state.FindHost(spec, plane.Address) != nil })
	if replaced || cluster.CACertHash != "" && cluster.CACertHash == saved.CACertHash {
		return nil
	}
	return fmt.Errorf("you already have a cluster named %s, on other hosts\ngive this one another name, or remove %s if that cluster is gone",
		spec.Name, h.dir(spec.Name))
}

// Forget removes what is saved of a cluster that is gone, unless that is of another with its name.
func (h Home) Forget(spec *clusterfile.Cluster, cluster state.ClusterID) error {
	saved, err := h.Load(spec.Name)
	if err == nil && (h.CheckFree(spec, cluster) != nil || cluster.CACertHash != "" && cmp.Or(saved.CACertHash, cluster.CACertHash) != cluster.CACertHash) {
		return nil
	}
	return os.RemoveAll(h.dir(spec.Name))
}

// WithLogins returns a copy of the cluster's spec, as this operator would write it.
func (s *Session) WithLogins() *clusterfile.Cluster {
	spec := state.CloneSpec(s.Stored.Spec)
	spec.Generation, spec.ImageKey = s.Stored.Generation, "" // The cluster has the key itself.
	spec.CACertHash = s.Cluster.CACertHash
	if !spec.Protected() {
		spec.DeletionProtection = nil // A file that says false would turn off a protection that came later.
	}
	if s.Local != nil {
		spec.SSH = s.flags.Or(s.Local.SSH)
	}
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = s.Login(h)
	}
	return spec
}

// Export returns the cluster's spec as a Clusterfile, without SSH passwords.
func (s *Session) Export() ([]byte, error) {
	if err := s.NeedRecord(); err != nil {
		return nil, err
	}
	spec := s.WithLogins()
	spec.ImageKey = s.Stored.ImageKey
	return clusterfile.Marshal(spec)
}

// OldBackups returns the plain backups that upgrades used to leave in the home folder, the first time
// that it is asked.
func (h Home) OldBackups() []string {
	dir := filepath.Join(string(h), "backups")
	names, _ := fs.Glob(os.DirFS(dir), "*-before-*.backup")
	if mark := filepath.Join(dir, ".reported"); len(names) == 0 || IsFile(mark) || writePrivate(mark, []byte("\n")) != nil {
		return nil
	}
	return lists.Map(names, func(name string) string { return filepath.Join(dir, name) })
}

// IsFile reports whether there is a file at a path on this machine.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// Save keeps the cluster's spec with this operator's logins, and the kubeconfig.
func (s *Session) Save() error {
	if s.Local == nil || s.Stored == nil {
		return nil
	}
	spec := s.WithLogins()
	if err := s.Home.CheckFree(spec, s.Cluster); err != nil {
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
	return errors.Join(writePrivate(s.Home.kubeconfig(spec.Name), kubeconfig), writePrivate(s.Home.clusterfile(spec.Name), file))
}

func writePrivate(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.WriteBytes(path, 0o600, data)
}
