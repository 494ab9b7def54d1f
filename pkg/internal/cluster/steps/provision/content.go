package provision

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
)

// Content returns what the steps of every host render from the spec and the image. It has no programs, because the
// daemon "programs" upgrades those of a node. A step that reads more of Desired must add that here.
func (b Builder) Content(h *session.Host) *steps.HostContent {
	content, shared := &steps.HostContent{}, b.Desired.SharedNodeConfig
	// The steps are built without hosts, because only their names are used.
	steps.AddContent(content, b.addHostAliases(nil), shared.HostAliases, nil)
	steps.AddContent(content, b.InstallPrograms(nil), h.Desired.Files, nil)
	steps.AddContent(content, b.StartContainerd(nil), shared.Sandbox, nil) // Sandbox names the pause image.
	return content
}
