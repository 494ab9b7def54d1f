package templates

import (
	"bytes"
	"io/fs"
)

// Addon is the manifest that installs the daemon controller. scripts/generate.sh writes its CRDs.
type Addon struct {
	// Image is the controller's image. PauseImage is the image of the pods that pre-pull a revision's images.
	Image, PauseImage string
	// NodeLocalAPI runs the controller on the control planes' host network, where it uses the load balancer. The
	// controller then also admits nodes that join by token, manages edge nodes, and installs per-pool applications.
	NodeLocalAPI bool
	// NodePools enables the NodePool controller.
	NodePools bool
}

// Render returns YAML documents in the order of their paths, in which the Deployment comes after its dependencies.
func (a Addon) Render() ([]byte, error) {
	const separator = "---\n"
	names, err := fs.Glob(files, "addon/*/*.yaml")
	if err != nil {
		return nil, err
	}
	var all bytes.Buffer
	for _, name := range names {
		text, err := render(name, a)
		if err != nil {
			return nil, err
		}
		if len(bytes.TrimSpace(text)) == 0 {
			continue
		}
		all.WriteString(separator)
		all.Write(bytes.TrimPrefix(text, []byte(separator)))
	}
	return all.Bytes(), nil
}

// ProgramsDaemon is the UnitedDaemonSet that upgrades the programs on nodes.
type ProgramsDaemon struct {
	Name, Version string
	// Label selects the nodes whose programs yurtadm manages.
	Label string
	// Variable is the name of the environment variable that holds Offer, the release as JSON.
	Variable, Offer string
	// Dir is the directory of releases on the hosts.
	Dir string
	// Stager is the image of the init container, which downloads the release. Pause is that of the idle main container.
	Stager, Pause string
}

// Render returns one YAML document.
func (d ProgramsDaemon) Render() ([]byte, error) { return render("manifests/programs.yaml", d) }

// LocalStorage is the provisioner of the StorageClass local.
type LocalStorage struct {
	// Image is the provisioner's image, and HelperImage that of the pods which create and delete volumes.
	Image, HelperImage string
	Provisioner        string
	// Dir gets the new volumes. DefaultDir has each of a host's volumes, or a symlink to it.
	Dir, DefaultDir string
}

// Render returns YAML documents in creation order.
func (s LocalStorage) Render() ([]byte, error) { return render("manifests/local-storage.yaml", s) }
