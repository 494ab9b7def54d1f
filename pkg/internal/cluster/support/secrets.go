package support

import (
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// secrets returns the values that the user gave and that may be secret.
func secrets(s *session.Session, spec *clusterfile.Cluster) []string {
	values := slices.Collect(maps.Values(spec.Env))
	for _, h := range spec.Hosts {
		login := s.SSHLogin(h)
		values = slices.AppendSeq(append(values, login.Password, login.Passphrase), maps.Values(h.Env))
	}
	for _, app := range spec.Application.Apps {
		values = slices.AppendSeq(values, maps.Values(app.Env))
	}
	// These are in the static pods' manifests, where a name and its value have a line each.
	if k := spec.Kubeadm; k != nil {
		variables := slices.Concat(k.APIServer.ExtraEnvs, k.ControllerManager.ExtraEnvs, k.Scheduler.ExtraEnvs)
		if k.Etcd.Local != nil {
			variables = append(variables, k.Etcd.Local.ExtraEnvs...)
		}
		for _, variable := range variables {
			values = append(values, variable.Value)
		}
	}
	return values
}

// withoutFileData leaves out what the user puts in the image's files, which may be a secret of any shape.
func withoutFileData(spec clusterfile.Cluster) *clusterfile.Cluster {
	emptied := func(edits []clusterfile.FileEdit) []clusterfile.FileEdit {
		edits = slices.Clone(edits)
		for i := range edits {
			edits[i].Data = ""
		}
		return edits
	}
	spec.Configs, spec.Application.Apps = emptied(spec.Configs), slices.Clone(spec.Application.Apps)
	for i, app := range spec.Application.Apps {
		spec.Application.Apps[i].Files = emptied(app.Files)
	}
	return &spec
}
