package support

import (
	"maps"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// secretValues returns the values from the user that may be secret, for the support bundle to redact.
func secretValues(s *session.Session, spec *clusterfile.Cluster) []string {
	values := slices.Collect(maps.Values(spec.Env))
	for _, h := range spec.Hosts {
		login := s.SSHLogin(h)
		values = slices.AppendSeq(append(values, login.Password, login.Passphrase), maps.Values(h.Env))
	}
	for _, app := range spec.Application.Apps {
		values = slices.AppendSeq(values, maps.Values(app.Env))
	}
	for _, pool := range spec.Pools {
		for _, appValues := range pool.Values {
			values = append(values, poolapps.Scalars(appValues)...)
		}
	}
	// The bundle cannot recognize these variables by name: in the static pods' manifests, a name and its value are on
	// separate lines.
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

// withoutFileDataAndPoolValues removes the data that the user writes to the image's files, and the pools' values, which may contain secrets in any format.
func withoutFileDataAndPoolValues(spec clusterfile.Cluster) *clusterfile.Cluster {
	clearData := func(edits []clusterfile.FileEdit) []clusterfile.FileEdit {
		edits = slices.Clone(edits)
		for i := range edits {
			edits[i].Data = ""
		}
		return edits
	}
	spec.Configs, spec.Application.Apps = clearData(spec.Configs), slices.Clone(spec.Application.Apps)
	for i, app := range spec.Application.Apps {
		spec.Application.Apps[i].Files = clearData(app.Files)
	}
	spec.Pools = slices.Clone(spec.Pools)
	for i := range spec.Pools {
		spec.Pools[i].Values = nil
	}
	return &spec
}
