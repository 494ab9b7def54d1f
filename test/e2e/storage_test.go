//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const volumesDir = "/var/lib/yurtadm-volumes"

// writeToNewVolume creates a claim that names no class, and a pod that writes "paid" to its file receipt, and then ends.
func (s *testSetup) writeToNewVolume(t *testing.T, name, node string) {
	image := s.awaitPods(t, 1, withAppName("server"))[0].Spec.Containers[0].Image
	// A pod with nodeName would bypass the scheduler, which selects the volume's node.
	s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {restartPolicy: Never, nodeSelector: {kubernetes.io/hostname: %[2]s},
 securityContext: {runAsUser: 1000, fsGroup: 2000}, volumes: [{name: data, persistentVolumeClaim: {claimName: %[1]s}}],
 containers: [{name: till, image: %[3]q, command: [sh, -c, "echo paid >/data/receipt"], volumeMounts: [{name: data, mountPath: /data}]}]}}`, name, node, image))
}

// claimsGetLocalVolumes leaves the claims that pruneRemovesANode and resetRemovesANode check.
func (s *testSetup) claimsGetLocalVolumes(t *testing.T) {
	s.writeToNewVolume(t, "kept", "edge4")
	s.writeToNewVolume(t, "deleted", "edge2")
	s.writeToNewVolume(t, "released", "edge2")
	s.kubectl(t, "wait", "pod/kept", "pod/deleted", "pod/released", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=2m")
	s.kubectl(t, "delete", "pod", "kept", "deleted", "released")
	require.Equal(t, "local", s.kubectl(t, "get", "pvc", "kept", "-o", "jsonpath={.spec.storageClassName}"))
	require.Equal(t, "700 1000:2000", strings.Join(strings.Fields(s.runOn(t, "edge4", "cd "+volumesDir+"; stat -c %a .; stat -c %u:%g pvc-*_default_kept/receipt")), " "))

	volume := s.kubectl(t, "get", "pvc", "released", "-o", "jsonpath={.spec.volumeName}")
	s.kubectl(t, "delete", "pvc", "released")
	s.kubectl(t, "wait", "pv/"+volume, "--for=delete", "--timeout=2m")
	require.NotContains(t, s.runOn(t, "edge2", "ls "+volumesDir), "released")
}

func (s *testSetup) volumeWaitsForItsDisk(t *testing.T) {
	s.runOn(t, "edge3", "echo tmpfs "+volumesDir+" tmpfs nofail >>/etc/fstab")
	s.writeToNewVolume(t, "waiting", "edge3")
	const helperPods = "--namespace=yurtadm-local-storage --field-selector=spec.nodeName=edge3"
	eventually(t, time.Minute, func() error {
		if out := s.kubectl(t, strings.Fields("get pods -o jsonpath={..terminated.message} "+helperPods)...); !strings.Contains(out, volumesDir+" is in /etc/fstab but is not mounted") {
			return fmt.Errorf("the helper pod reports %q", out)
		}
		return nil
	})
	require.Empty(t, s.runOn(t, "edge3", "ls "+volumesDir))

	s.runOn(t, "edge3", "mount "+volumesDir)
	// The provisioner would wait two minutes for the failed pod before it retries.
	s.kubectl(t, strings.Fields("delete pods --wait=false "+helperPods)...)
	s.kubectl(t, "wait", "pod/waiting", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=2m")
	require.Equal(t, "paid", s.runOn(t, "edge3", "cat "+volumesDir+"/pvc-*_default_waiting/receipt"))

	volume := s.kubectl(t, "get", "pvc", "waiting", "-o", "jsonpath={.spec.volumeName}")
	s.kubectl(t, "delete", "pod/waiting", "pvc/waiting")
	s.kubectl(t, "wait", "pv/"+volume, "--for=delete", "--timeout=2m")
	s.runOn(t, "edge3", "umount "+volumesDir+"; rmdir "+volumesDir+"; sed -i '$d' /etc/fstab")
}

// requireVolumeKept checks the output and the result of removing edge4, and then removes what was kept.
func (s *testSetup) requireVolumeKept(t *testing.T, output string) {
	require.Contains(t, output, "keep the local volume of claim default/kept, in "+volumesDir+"/pvc-")
	require.Equal(t, "paid", strings.TrimSpace(s.runOn(t, "edge4", "cat "+volumesDir+"/pvc-*_default_kept/receipt && rm -r "+volumesDir)))
	require.Contains(t, s.yurtadmOutput(t, "status", "-o", "json"), "VolumeNodeMissing")
	s.kubectl(t, "delete", "pvc", "kept")
}
