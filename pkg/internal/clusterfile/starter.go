package clusterfile

import "github.com/yurtadm/yurtadm/templates"

// Starter holds the values for the Clusterfile that yurtadm config init generates.
type Starter templates.Clusterfile

// Text returns the file, with the other common settings in comments.
func (s Starter) Text() ([]byte, error) {
	if err := ValidateName("cluster", s.Name); err != nil {
		return nil, err
	}
	return templates.Clusterfile(s).Render()
}
