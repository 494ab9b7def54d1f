package support

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

func TestBundleOmitsFileDataAndRedactsControlPlaneEnv(t *testing.T) {
	spec, _, err := clusterfile.Parse("Clusterfile", []byte(`apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops}
spec: {hosts: [{ips: [192.168.0.1], roles: [master]}]}
---
kind: Config
spec: {path: a.env, data: PIN=planted}
---
kind: Application
spec: {configs: [{name: shop, files: [{path: b.env, data: PIN=planted}]}]}
---
kind: ClusterConfiguration
apiServer: {extraEnvs: [{name: KMS, value: hunter2}]}
`), "")
	require.NoError(t, err)
	view, err := clusterfile.RedactedYAML(withoutFileDataAndPoolValues(*spec))
	require.NoError(t, err)
	require.Regexp(t, `(?s)[ab]\.env.*[ab]\.env`, string(view))
	require.NotContains(t, string(view), "planted")
	require.Equal(t, "PIN=planted", spec.Application.Apps[0].Files[0].Data)
	require.Contains(t, secretValues(&session.Session{}, spec), "hunter2")
}
