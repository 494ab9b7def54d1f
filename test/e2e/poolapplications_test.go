//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/lab"
)

// shopSuite has a pool for each shop, and the sample per-pool application "till" (a cash register). Its pod serves its
// version, its pool's greeting (hello, or the German moin or servus) and the pool's name.
type shopSuite struct{ clusterfileSetup }

// buildImage derives an image from a demo image. Its till exits if the version is "crash". A hook logs each upgrade in
// the pool's volume.
func (s shopSuite) buildImage(t *testing.T, demo, version string) string {
	container, err := os.ReadFile(writeShellImage(t, "example.com/till:"+version, serveVersionScript))
	require.NoError(t, err)
	const volume = `volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`
	return s.deriveImage(t, repoPath(t, "dist", demo+".tar"),
		"LABEL org.opencontainers.image.title=till-"+version+"\nCONTAINER --archive=till.tar example.com/till:"+version+"\n"+
			"APP --per-pool --pool-selector=kind=shop --values=values.yaml till local://till.yaml\nLAUNCH till",
		map[string][]byte{"till.tar": container, "values.yaml": []byte("greeting: hello\n"), "till.yaml": fmt.Appendf(nil, `
{apiVersion: v1, kind: PersistentVolume, metadata: {name: "{{ .Release.Namespace }}"}, spec: {capacity: {storage: 1Mi}, accessModes: [ReadWriteOnce],
 hostPath: {path: /var/lib/till, type: DirectoryOrCreate}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: "", volumeName: "{{ .Release.Namespace }}", accessModes: [ReadWriteOnce],
 resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: till}, spec: {strategy: {type: Recreate}, selector: {matchLabels: {app.kubernetes.io/name: till}}, template: {
 metadata: {labels: {app.kubernetes.io/name: till}},
 spec: {terminationGracePeriodSeconds: 1, %[1]s,
  containers: [{name: till, image: example.com/till, command: [sh, -c, %[2]q, "%[3]s {{ .Values.greeting }} {{ .Values.yurtadm.pool.name }}"]}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: "hook-succeeded,before-hook-creation"}},
 spec: {template: {spec: {restartPolicy: Never, %[1]s,
  containers: [{name: migrate, image: example.com/till, command: [sh, -c, "echo -n '%[3]s ' >>/data/upgrades"], volumeMounts: [{name: data, mountPath: /data}]}]}}}}
`, volume, `[ "${0%% *}" != crash ] || exit 1; `+serveVersionScript, version)})
}

func (s shopSuite) applicationPodInstances(t *testing.T, pool string) []string {
	return podAndContainerIDs(s.awaitPods(t, 1, withAppName("till"), client.InNamespace("till-"+pool)))
}

func testPoolApplications(t *testing.T) {
	s := shopSuite{clusterfileSetup{newTestSetup(t, "cp1", "edge1", "edge2")}}
	const shops = "--pool-selector=kind=shop"
	file := clusterfileContent{
		image: s.buildImage(t, "demo-v1", "1"), controlPlanes: "cp1", nodes: []string{"edge1 pool: north", "edge2 pool: south"},
		extraYAML: "  pools:\n  - {name: north, labels: {kind: shop}, values: {till: {greeting: moin}}}\n  - {name: south, labels: {kind: shop}}\n",
	}
	var second, firstFile string
	runInOrder(t,
		subtest{"each shop has its own values", func(t *testing.T) {
			firstFile, second = s.writeClusterfile(t, file), s.buildImage(t, "demo-v2", "2")
			s.yurtadm(t, "init", "-f", firstFile)
			s.connect(t)
			s.yurtadm(t, "rollout", "status", shops, "--app", "till", "--wait")
			s.yurtadm(t, "pool", "set", "south", "till.greeting=servus")
			require.Equal(t, []string{"1 moin north", "1 servus south"}, s.servedVersions(t, "till", "edge1", "edge2"))
			s.requireFailure(t, []string{"pool", "set", "south", `till.greeting="`}, "cannot be rendered with these values. Nothing was changed")
			require.Contains(t, s.yurtadm(t, "apply", "-f", firstFile, "--yes"), "the values field of pool south is left unchanged")
			require.Contains(t, s.yurtadmOutput(t, "config", "export"), "greeting: servus")
		}},
		subtest{"one shop is upgraded and undone", func(t *testing.T) {
			south := s.applicationPodInstances(t, "south")
			require.Contains(t, s.yurtadm(t, "upgrade", "--pool", "north", "--image", second), "update till from 1 to 2")
			require.Equal(t, "2 moin north", s.servedVersion(t, "till", "edge1"))
			require.Equal(t, "2", s.servedVersion(t, "hello", "edge1")) // hello is the demo image's daemon.
			require.Regexp(t, `app/till +2 +2 .* stable`, s.yurtadm(t, "rollout", "history", "--pool", "north"))
			s.yurtadm(t, "rollout", "undo", "--pool", "north")
			require.Equal(t, "1 moin north", s.servedVersion(t, "till", "edge1"))
			require.Equal(t, "1", s.servedVersion(t, "hello", "edge1"))
			require.Equal(t, "2 1", s.runOn(t, "edge1", "xargs </var/lib/till/upgrades | tr -d '\n'"))
			require.Equal(t, south, s.applicationPodInstances(t, "south"))
		}},
		subtest{"a version that crashes stops in the first wave and goes back", func(t *testing.T) {
			south := s.applicationPodInstances(t, "south")
			s.requireFailure(t, []string{"upgrade", shops, "--image", s.buildImage(t, "demo-v1", "crash"), "--pool-waves", "1", "--rollback-on-failure"},
				"(RolledBack): 1 pool failed in wave 1 of 2, such as north (till: pod ", "is in a crash loop")
			require.Equal(t, "1 moin north", s.servedVersion(t, "till", "edge1"))
			require.Equal(t, south, s.applicationPodInstances(t, "south"))
			require.Contains(t, s.yurtadm(t, "status"), "the application till 1 is RolledBack")
			s.yurtadm(t, "rollout", "undo", shops)
			s.awaitHealthy(t)
		}},
		subtest{"an offline shop catches up", func(t *testing.T) {
			require.NoError(t, s.lab.Host("edge2").Disconnect())
			s.awaitNode(t, "edge2", corev1.ConditionUnknown)
			require.Contains(t, s.yurtadm(t, "upgrade", shops, "--image", second, "--pool-waves", "1"), "1 pool will be updated once back online, such as south")
			require.NoError(t, s.lab.Host("edge2").Reconnect())
			s.kubectl(t, "wait", "poolrollouts", "--all", "--for=jsonpath={.status.phase}=Done", "--timeout=5m")
			require.Equal(t, []string{"2 moin north", "2 servus south"}, s.servedVersions(t, "till", "edge1", "edge2"))
		}},
		subtest{"a shop that joins by token gets the application", func(t *testing.T) {
			s.yurtadm(t, "pool", "create", "market", "--site", "market", "--labels", "kind=shop")
			nat := s.addNATSite(t, lab.SiteOptions{Name: "market"}, []string{"cp1"}, "edge3")
			t.Log(s.runOn(t, "edge3", nat.joinCommand(s.createToken(t, "--pool", "market"))))
			require.Equal(t, "1 hello market", s.servedVersion(t, "till", "edge3"))
		}},
		subtest{"upgrade --all moves the shops that are not pinned", func(t *testing.T) {
			north := s.applicationPodInstances(t, "north")
			require.Contains(t, s.yurtadm(t, "upgrade", "--all", "--yes", "--image", s.buildImage(t, "demo-v1", "3")), "Cluster shops is up to date.")
			require.Equal(t, "3 hello market", s.servedVersion(t, "till", "edge3"))
			require.Equal(t, north, s.applicationPodInstances(t, "north"))
			s.awaitHealthy(t)
		}},
		subtest{"deleting a pool keeps its volume", func(t *testing.T) {
			s.yurtadm(t, "pool", "move", "edge2", "--pool", "north")
			require.Contains(t, s.yurtadm(t, "pool", "delete", "south"), "The namespace till-south is kept for the volumes of till: data.")
			require.Equal(t, "Bound", s.kubectl(t, "-n", "till-south", "get", "pvc", "data", "-o", "jsonpath={.status.phase}"))
			require.Empty(t, s.kubectl(t, "-n", "till-south", "get", "deployments", "-o", "name"))
			require.Contains(t, s.runOn(t, "edge2", "cat /var/lib/till/upgrades"), "2")
		}},
	)
}
