package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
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

func (h Home) dir(name string) string         { return filepath.Join(string(h), "clusters", name) }
func (h Home) clusterfile(name string) string { return filepath.Join(h.dir(name), "Clusterfile") }
func (h Home) kubeconfig(name string) string  { return filepath.Join(h.dir(name), "kubeconfig") }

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

// load reads the named cluster, or without a name the only one.
func (h Home) load(name string) (*clusterfile.Cluster, error) {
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
	return spec, nil
}

// SavedKubeconfig returns the path of the named cluster's kubeconfig, or without a name the only one's.
func (h Home) SavedKubeconfig(name string) (string, error) {
	spec, err := h.load(name)
	if err != nil {
		return "", err
	}
	return h.kubeconfig(spec.Name), nil
}

// checkFree keeps one cluster from taking the folder of another with the same name.
func (h Home) checkFree(spec *clusterfile.Cluster) error {
	saved, _, err := clusterfile.Load(h.clusterfile(spec.Name))
	if err != nil {
		return nil // Nothing usable would be lost.
	}
	if slices.ContainsFunc(controlPlanes(saved), func(plane clusterfile.Host) bool { return findHost(spec, plane.Address) != nil }) {
		return nil
	}
	return fmt.Errorf("you already have a cluster named %s, on other hosts\ngive this one another name, or remove %s if that cluster is gone",
		spec.Name, h.dir(spec.Name))
}

// forget removes what is saved of a cluster that is gone.
func (h Home) forget(spec *clusterfile.Cluster) error {
	if h.checkFree(spec) != nil {
		return nil // The folder is another cluster's.
	}
	return os.RemoveAll(h.dir(spec.Name))
}

// withLogins returns a copy of the cluster's spec, as this operator would write it.
func (c *Cluster) withLogins() *clusterfile.Cluster {
	spec := *c.record.spec
	spec.Generation, spec.ImageKey = c.record.Generation, "" // The cluster has the key itself.
	spec.Hosts, spec.Pools = slices.Clone(spec.Hosts), slices.Clone(spec.Pools)
	if c.local != nil {
		spec.SSH = c.flags.Or(c.local.SSH)
	}
	for i, h := range spec.Hosts {
		spec.Hosts[i].SSH = c.login(h)
	}
	return &spec
}

// Export returns the cluster's spec as a Clusterfile, without SSH passwords.
func (c *Cluster) Export() ([]byte, error) {
	if err := c.needRecord(); err != nil {
		return nil, err
	}
	return clusterfile.Marshal(c.withLogins())
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// save keeps the cluster's spec with this operator's logins, and the kubeconfig.
func (c *Cluster) save() error {
	if c.local == nil || c.record == nil {
		return nil
	}
	spec := c.withLogins()
	if err := c.home.checkFree(spec); err != nil {
		c.out.Warn("the cluster is not saved for later commands: " + err.Error())
		return nil
	}
	file, err := clusterfile.Marshal(spec)
	if err != nil {
		return err
	}
	kubeconfig, err := clientcmd.Write(*c.kubeconfig)
	if err != nil {
		return err
	}
	return errors.Join(writePrivate(c.home.kubeconfig(spec.Name), kubeconfig), writePrivate(c.home.clusterfile(spec.Name), file))
}

func writePrivate(path string, data []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = temp.Write(data)
	if err = errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}
