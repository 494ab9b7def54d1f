package controlplane

import (
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/templates"
)

// StartMaintenance runs yurt-maintenance, the service for backups and certificate renewal, on the control planes
// whose release includes it. It must run after SwitchPrograms, which does not restart the service.
func (b Builder) StartMaintenance(controlPlanes []*session.Host) *steps.Step {
	controlPlanes = lists.Filter(controlPlanes, func(h *session.Host) bool { return maintenanceProgram(h) != nil })
	return steps.RunService(stepid.StartYurtMaintenance, controlPlanes, templates.MaintenanceService, func(h *session.Host, service *steps.Service) {
		steps.AddYAML(&service.RestartFiles, maintenance.SettingsFile, b.maintenanceSettings(h))
	})
}

func maintenanceProgram(h *session.Host) *image.File {
	return lists.Find(h.Desired.Release.Files, func(file *image.File) bool { return file.Path == maintenance.Program })
}

func (b Builder) maintenanceSettings(h *session.Host) maintenance.Settings {
	spec := b.Desired.Record.Spec
	return maintenance.Settings{
		TypeMeta: maintenance.SettingsType(), Cluster: spec.Name, Kubernetes: b.Desired.Image.Kubernetes,
		Node: h.Name(), Address: h.Observed.IP, EtcdDataDir: state.EtcdDataDir(spec),
		Backup: spec.Backup.WithDefaults(), Certificates: staticpod.CertificatePolicyOf(spec.Kubeadm),
		ProgramDigest: maintenanceProgram(h).Digest.String(),
	}
}
