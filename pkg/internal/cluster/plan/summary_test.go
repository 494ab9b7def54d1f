package plan

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// recordWith has a password in every place that can hold one, and a number in settings that are not secret.
func recordWith(t *testing.T, password string, number int) *state.Record {
	const baseDir = "/"
	spec, _, err := clusterfile.Parse("Clusterfile", fmt.Appendf(nil, `apiVersion: yurtadm.io/v1alpha1
kind: Cluster
spec:
  ssh: {passwd: %[1]s}
  env: {DB: %[1]s, SAME: x}
  rollout: {soak: %[2]dm}
  hosts: [{ips: [10.0.0.1], roles: [master], env: {OWN: %[1]s}}]
  pools: [{name: shop, rollout: {maxUnavailable: %[2]d}, values: {till: {db: {login: %[1]s}, same: 1}}}]
---
kind: ClusterConfiguration
apiServer:
  extraArgs: [{name: v, value: "%[2]d"}, {name: oidc-client-secret, value: %[1]s}, {name: etcd-servers, value: "https://a:%[1]s@b"}]
  extraEnvs: [{name: PROXY, value: %[1]s}]
---
kind: KubeletConfiguration
maxPods: %[2]d
staticPodURLHeader: {Authorization: [%[1]s]}
---
kind: Config
spec: {path: etc/a.conf, data: %[1]s}
---
kind: Application
spec:
  cmds: [login %[1]s]
  configs: [{name: web, env: {KEY: %[1]s}, files: [{path: b.yaml, data: %[1]s}], launch: {cmds: [run %[1]s]}}]
`, password, number), baseDir)
	require.NoError(t, err)
	return &state.Record{Spec: spec}
}

func TestThePlanShowsOldAndNewValuesButOnlyTheKeysOfSecrets(t *testing.T) {
	s := NewSummary("shops")
	s.AddSettings(recordWith(t, "hunter2", 5), recordWith(t, "hunter3", 9))
	require.Equal(t, `Plan for cluster shops:

  cluster   change Application.cmds
            change env.KEY of application web
            change launch.cmds of application web
            change the file b.yaml of application web
            change ClusterConfiguration.apiServer.extraArgs.etcd-servers
            change ClusterConfiguration.apiServer.extraArgs.oidc-client-secret
            change ClusterConfiguration.apiServer.extraArgs.v from "5" to "9"
            change ClusterConfiguration.apiServer.extraEnvs.PROXY
            change KubeletConfiguration.maxPods from 5 to 9
            change KubeletConfiguration.staticPodURLHeader.Authorization
            change rollout.maxUnavailable of pool shop from 5 to 9
            change spec.env.DB
            change spec.rollout.soak from 5m to 9m
            change the Config for etc/a.conf
            change values.till.db.login of pool shop
  10.0.0.1  change env.OWN of host 10.0.0.1`, s.String())
	require.Contains(t, s.Settings, SettingChange{Setting: "rollout.maxUnavailable of pool shop", Pool: "shop", Operation: state.Change, From: "5", To: "9"})
	require.Contains(t, s.Settings, SettingChange{Setting: "env.OWN of host 10.0.0.1", Host: "10.0.0.1", Operation: state.Change, Secret: true})

	empty := &state.Record{Spec: &clusterfile.Cluster{}}
	s.AddSettings(empty, recordWith(t, "hunter2", 5))
	s.AddSettings(recordWith(t, "hunter2", 5), empty)
	require.Contains(t, s.Settings, SettingChange{Setting: "spec.rollout.soak", Operation: state.Remove, From: "5m"})
	require.Contains(t, s.String(), "add values.till.db.login of pool shop")
	text, err := json.Marshal(s)
	require.NoError(t, err)
	require.NotContains(t, string(text)+s.String(), "hunter")
}

func TestTheTextOfALargePlanIsShortAndHidesNoRemoval(t *testing.T) {
	from, to := &state.Record{Spec: &clusterfile.Cluster{}}, &state.Record{Spec: &clusterfile.Cluster{}}
	s := NewSummary("shops")
	for i := range 2000 {
		name := fmt.Sprint("shop-", i)
		from.Spec.Pools = append(from.Spec.Pools, clusterfile.Pool{Name: name})
		to.Spec.Pools = append(to.Spec.Pools, clusterfile.Pool{Name: name, MTU: 1400, Site: name})
		s.AddInPool(name, stepid.UpdateDaemonInPool.Named("update agent from 1 to 2 in pool "+name))
		s.Add(fmt.Sprint("host-", i), stepid.LabelNodes.Named("label node"))
		s.Notes = append(s.Notes, "about \x1b[31m"+name)
	}
	s.AddSettings(from, to)
	s.AddDestructive("last-host", stepid.RemoveNode.Named("remove node last"))
	text := s.String()
	require.Less(t, strings.Count(text, "\n"), 120)
	require.Contains(t, text, "update agent from 1 to 2 in 2000 pools (shop-0, ")
	require.Regexp(t, `change the mtu of 2000 pools \(.*\) from none to 1400`, text)
	require.Contains(t, text, "and 1961 more of the kind change-setting")
	require.Contains(t, text, "remove node last")
	require.NotContains(t, text, "\x1b")
	require.Len(t, s.Settings, 4000)
}
