//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maintenanceSuite tests automatic backups, etcd maintenance and certificate renewal.
type maintenanceSuite struct{ clusterfileSetup }

const (
	smallQuota    = 32 << 20
	shortValidity = 4 * time.Minute
)

func testMaintenance(t *testing.T) {
	m := maintenanceSuite{clusterfileSetup{newTestSetup(t, "cp1", "cp2", "cp3", "edge1", "edge2")}}
	runInOrder(t,
		subtest{"each control plane takes a backup automatically", m.create},
		subtest{"a lost quorum is restored, and a removed node stays revoked", m.restore},
		subtest{"apply reclaims space when etcd is full of old revisions", m.etcdFullOfRevisions},
		subtest{"apply raises the quota when etcd is full of objects", m.etcdFullOfObjects},
		subtest{"certificates are renewed automatically for two validity periods", m.automaticRenewal},
	)
}

// writeQuotaClusterfile writes a Clusterfile with an etcd quota and extra kubeadm settings.
func (m maintenanceSuite) writeQuotaClusterfile(t *testing.T, quota int, extraYAML string, nodes ...string) string {
	return m.writeClusterfile(t, clusterfileContent{
		image: repoPath(t, "dist", "edge-v1.36.tar"), controlPlanes: "cp1 cp2 cp3", nodes: append([]string{"edge1 pool: one"}, nodes...),
		extraYAML: fmt.Sprintf("---\nkind: ClusterConfiguration\netcd: {local: {extraArgs: [{name: quota-backend-bytes, value: '%d'}]}}\n%s", quota, extraYAML),
	})
}

// storedBackup is a part of the JSON of yurtadm backup list.
type storedBackup struct {
	Name, Kind string
	Hosts      []string
	Encrypted  bool
}

// awaitBackups returns the backups of a kind, once there are at least count.
func (s *testSetup) awaitBackups(t *testing.T, kind string, count int) (backups []storedBackup) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		backups = nil
		require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, "backup", "list", "-o", "json")), &backups))
		if backups = slices.DeleteFunc(backups, func(b storedBackup) bool { return b.Kind != kind }); len(backups) < count {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("the backups are %+v", backups)
		}
		return nil
	})
	return backups
}

// leafCertificates returns the sha256sum line of each file on a control plane that contains a leaf certificate.
func (s *testSetup) leafCertificates(t *testing.T, host string) []string {
	return strings.Split(s.runOn(t, host, `cd /etc/kubernetes; sha256sum admin.conf super-admin.conf controller-manager.conf scheduler.conf `+
		`pki/apiserver*.crt pki/front-proxy-client.crt pki/etcd/server.crt pki/etcd/peer.crt pki/etcd/healthcheck-client.crt`), "\n")
}

// requireRenewed checks that all leaf certificates changed, and that the pods which read them only at startup have restarted.
// The marker file containers-to-restart lists the containers that still use the old certificates.
func (s *testSetup) requireRenewed(t *testing.T, host string, before []string) {
	t.Helper()
	for _, line := range s.leafCertificates(t, host) {
		require.NotContains(t, before, line)
	}
	s.runOn(t, host, `for pod in kube-controller-manager kube-scheduler; do
		[ "$(grep -lx "$(pidof $pod)" /run/containerd/*/k8s.io/*/init.pid)" -nt /etc/kubernetes/${pod#kube-}.conf ] || exit 1; done; [ ! -e /etc/yurtadm/containers-to-restart ]`)
}

func (m maintenanceSuite) create(t *testing.T) {
	m.yurtadm(t, "init", "-f", m.writeQuotaClusterfile(t, smallQuota, "", "edge2 pool: one"))
	m.connect(t)
	m.awaitBackups(t, "scheduled", 3)
	t.Log(m.yurtadmOutput(t, "backup", "list"))
	require.Equal(t, "700", m.runOn(t, "cp1", "stat -c %a /var/lib/yurtadm/backups"))
}

func (m maintenanceSuite) restore(t *testing.T) {
	m.yurtadm(t, "node", "remove", "edge2")
	m.kubectl(t, "create", "configmap", "too-late")
	for _, controlPlane := range []string{"cp2", "cp3"} {
		m.runOn(t, controlPlane, "rm /etc/kubernetes/manifests/etcd.yaml; kill -9 $(pidof etcd); rm -rf /var/lib/etcd/member")
	}
	// This script logs each request of the removed node that the API server allows.
	m.runOn(t, "edge2", `cat >/root/read <<'END'
while sleep 0.2; do
	curl -sf -m 2 -o /dev/null --cacert /etc/kubernetes/pki/ca.crt --cert /var/lib/kubelet/pki/kubelet-client-current.pem https://$1:6443/api/v1/nodes/edge2 && date >>/root/let-in
done
END
touch /root/let-in; systemd-run -q --unit read sh /root/read `+m.addresses("cp1"))

	out := m.yurtadm(t, "restore", m.awaitBackups(t, "scheduled", 3)[0].Name, "--yes")
	// restore prints this note if it finds no list of revoked nodes.
	require.NotContains(t, out, "none of these hosts has a list")
	m.connect(t)
	m.requireEtcd(t, "cp1", "cp2", "cp3")
	require.Empty(t, m.kubectl(t, "get", "configmap", "too-late", "--ignore-not-found", "-o", "name"))
	require.Equal(t, "cp1 cp2 cp3 edge1", m.nodeNames(t))
	require.NotContains(t, m.export(t).addresses(), m.addresses("edge2"))
	require.Contains(t, m.requestAsNode(t, "edge2", "GET", m.addresses("cp1")+":6443", "/api/v1/nodes/edge2", ""), "403")
	require.Empty(t, m.runOn(t, "edge2", "cat /root/let-in"))
	// restore must remove its temporary files: "in-use" protects a backup from deletion, and "*.restore" is
	// the list of revoked nodes from before the restore.
	require.Empty(t, m.runOn(t, "cp1", "find /var/lib/yurtadm -name in-use -o -name '*.restore'"))
	require.NoError(t, m.lab.Host("edge2").PowerOff())
	m.awaitHealthy(t)
}

// fillerLabels returns the labels of the ConfigMaps that fill etcd.
func fillerLabels() client.MatchingLabels { return client.MatchingLabels{"filler": "true"} }

// fillEtcd writes large ConfigMaps until etcd is out of space, and returns the names of those that were stored.
func (m maintenanceSuite) fillEtcd(t *testing.T, name func(n int) string) (stored []string) {
	for n := 0; ; n++ {
		large := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name(n), Labels: fillerLabels()},
			Data:       map[string]string{"text": fmt.Sprint(n, strings.Repeat("x", 100<<10))},
		}
		var err error
		if slices.Contains(stored, large.Name) {
			err = m.api.Update(t.Context(), large)
		} else if err = m.api.Create(t.Context(), large); err == nil {
			stored = append(stored, large.Name)
		}
		if err != nil {
			require.ErrorContains(t, err, "database space exceeded")
			return stored
		}
	}
}

// requireRepaired checks that nothing is lost and that etcd accepts writes, and then deletes what filled it.
func (m maintenanceSuite) requireRepaired(t *testing.T, stored []string) {
	m.connect(t)
	require.Subset(t, strings.Fields(m.kubectl(t, "get", "configmaps", "-o", "jsonpath={.items[*].metadata.name}")), stored)
	m.kubectl(t, "annotate", "--overwrite", "configmap", stored[0], "written="+time.Now().String())
	require.NoError(t, m.api.DeleteAllOf(t.Context(), &corev1.ConfigMap{}, client.InNamespace("default"), fillerLabels()))
}

func (m maintenanceSuite) etcdFullOfRevisions(t *testing.T) {
	stored := m.fillEtcd(t, func(int) string { return "edited" })
	for _, member := range m.awaitFindings(t, expectedFinding{code: "EtcdNoSpace"}).Etcd {
		require.True(t, member.Healthy, member.Name)
	}
	m.yurtadm(t, "backup", "-o", filepath.Join(t.TempDir(), "full.backup"))
	m.requireStep(t, "disarm-etcd-alarm", "apply", "-f", m.writeQuotaClusterfile(t, smallQuota, ""))
	m.requireRepaired(t, stored)
}

// fastCompaction lets etcd's history be compacted although API servers restart often.
// An API server compacts for the first time two intervals after its start.
const fastCompaction = "apiServer: {extraArgs: [{name: etcd-compaction-interval, value: 20s}]}\n"

func (m maintenanceSuite) etcdFullOfObjects(t *testing.T) {
	// Large values leave gaps in the database, so apply may succeed until the gaps are filled too.
	var stored []string
	for round := 1; ; round++ {
		stored = append(stored, m.fillEtcd(t, func(n int) string { return fmt.Sprint("object-", round, "-", n) })...)
		out, err := m.tryYurtadm(t, "apply", "-f", m.writeQuotaClusterfile(t, smallQuota, ""))
		if err != nil {
			require.Regexp(t, "(?s)continues to reject writes.*quota-backend-bytes", out)
			break
		}
		require.Less(t, round, 4, "apply keeps disarming the alarm although etcd is full")
	}
	// Also apply the next subtest's setting, to avoid another restart of the control planes.
	m.requireStep(t, "raise-etcd-quota", "apply", "-f", m.writeQuotaClusterfile(t, 4*smallQuota, fastCompaction))
	m.requireRepaired(t, stored)
}

func (m maintenanceSuite) automaticRenewal(t *testing.T) {
	// kubectl uses only one API server, so run everything that needs kubectl before the restarts begin.
	m.startTraffic(t, m.writeQuotaClusterfile(t, 4*smallQuota, fastCompaction), trafficHost)
	before := map[string][]string{}
	for _, controlPlane := range controlPlanes() {
		before[controlPlane] = m.leafCertificates(t, controlPlane)
		// The kubelet doubles its back-off at each restart of a container, until the container has run for ten minutes.
		reportingSuite(m).setKubeletConfig(t, controlPlane, "crashLoopBackOff: {maxContainerRestartPeriod: 1s}")
	}
	file := m.writeQuotaClusterfile(t, 4*smallQuota, fmt.Sprintf("%scertificateValidityPeriod: %s\n", fastCompaction, shortValidity))
	m.yurtadm(t, "apply", "-f", file)
	for end := time.Now().Add(2 * shortValidity); time.Now().Before(end); time.Sleep(10 * time.Second) {
		for _, controlPlane := range controlPlanes() {
			m.requireValidServingCert(t, controlPlane)
		}
	}

	for _, controlPlane := range controlPlanes() {
		t.Log(m.runOn(t, controlPlane, maintenanceLog))
		m.awaitScript(t, controlPlane, `[ "$(`+maintenanceLog+` | grep -c 'renewed the certificates')" -ge 3 ]`)
		require.Contains(t, m.runOn(t, controlPlane, maintenanceLog), "defragmented etcd", controlPlane)
		for _, line := range m.leafCertificates(t, controlPlane) {
			require.NotContains(t, before[controlPlane], line)
		}
	}
	// Wait until cp1 has just finished a renewal. Then its API server stays up and its credentials are valid for a while.
	// The marker files reissuing-certificates and containers-to-restart exist only during a renewal.
	m.awaitScript(t, "cp1", fmt.Sprintf(`cd /etc/yurtadm; [ ! -e reissuing-certificates ] && [ ! -e containers-to-restart ] &&
		[ $(( $(date +%%s) - $(stat -c %%Y /etc/kubernetes/admin.conf) )) -lt %.0f ]`, (shortValidity/2-25*time.Second).Seconds()))
	m.reconnect(t, file)
	// The kubeconfig has a context for each control plane. "shops" is the cluster's name.
	m.kubectl(t, "config", "use-context", "shops-"+m.addresses("cp1"))
	const maxAPIOutageSeconds = 10.0
	require.LessOrEqual(t, m.requireNoTrafficLost(t), maxAPIOutageSeconds)
	require.NotContains(t, m.yurtadmOutput(t, "certs", "check"), "expired")
	m.awaitHealthy(t)
}

const maintenanceLog = "journalctl -q -o cat -u yurt-maintenance"

// requireValidServingCert fails as soon as the certificate of a control plane's API server has expired.
func (m maintenanceSuite) requireValidServingCert(t *testing.T, controlPlane string) {
	t.Helper()
	certs, err := certutil.ParseCertsPEM([]byte(m.runOn(t, controlPlane, "cat /etc/kubernetes/pki/apiserver.crt")))
	require.NoError(t, err)
	if time.Now().After(certs[0].NotAfter) {
		require.FailNow(t, "the certificate of "+controlPlane+" has expired", m.runOn(t, controlPlane, maintenanceLog))
	}
}
