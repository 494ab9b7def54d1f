package controlplane

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
)

// Content returns what a control plane's steps render from the spec and the image. A step that reads more of the
// desired state must add that here.
func (b Builder) Content(h *session.Host) *steps.HostContent {
	content := b.provision().Content(h)
	_, staticPods, err := b.staticPodSettings(h)
	// Only the names of these steps are used, so they are built for no hosts (nil).
	steps.AddContent(content, b.ReplaceStaticPods(nil), staticPods, err)
	steps.AddContent(content, b.provision().SwitchPrograms(nil), h.Desired.Release.ID(), nil)
	if maintenanceProgram(h) != nil {
		steps.AddContent(content, b.StartMaintenance(nil), b.maintenanceSettings(h), nil)
	}
	return content
}
