package templates

// Clusterfile is the file that yurtadm config init writes.
type Clusterfile struct {
	Name, Image   string
	ControlPlanes []string
}

// Render returns the file, with the other common settings in comments.
func (c Clusterfile) Render() ([]byte, error) { return render("Clusterfile", c) }
