//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (d defaultSettingsSuite) retiredDaemonIsPruned(t *testing.T) {
	base := d.baseClusterfile(t).image
	withSensor := d.deriveImage(t, base, "LABEL org.opencontainers.image.title=sensor\nDAEMON sensor.yaml", map[string][]byte{"sensor.yaml": []byte(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: sensor, namespace: default}}
---
{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: sensor, namespace: default}, spec: {template: {
 metadata: {labels: {app.kubernetes.io/name: sensor}},
 spec: {serviceAccountName: sensor, terminationGracePeriodSeconds: 1, containers: [{name: sensor, image: "registry.k8s.io/pause:3.10.2"}]}}}}
`)})
	d.yurtadm(t, "upgrade", "--pool", "one", "--image", withSensor, "--soak", "0")
	require.Contains(t, d.yurtadm(t, "upgrade", "--pool", "one", "--image", base, "--soak", "0"), "does not have the daemon sensor, which keeps running")
	require.Len(t, d.pods(t, withAppName("sensor")), 2)
	d.awaitFindings(t, expectedFinding{"Retired", "UnitedDaemonSet default/sensor"}, expectedFinding{"Retired", "ServiceAccount default/sensor"})

	file := d.writeFile(t, "Exported", d.yurtadmOutput(t, "config", "export"))
	require.Equal(t, "--prune", d.dryRun(t, "apply", "-f", file).find(t, "remove-daemon", "default/sensor").Needs)
	d.requireFailure(t, []string{"apply", "-f", file, "--prune"}, "add --yes")
	d.yurtadm(t, "apply", "-f", file, "--prune", "--yes")
	eventually(t, time.Minute, func() error {
		if pods := d.pods(t, withAppName("sensor")); len(pods) > 0 {
			return fmt.Errorf("%d pods remain", len(pods))
		}
		return nil
	})
	require.Empty(t, d.kubectl(t, "-n", "default", "get", "uniteddaemonset/sensor", "serviceaccount/sensor", "--ignore-not-found", "-o", "name"))
	require.Nil(t, expectedFinding{code: "Retired"}.findIn(d.status(t)))
}
