//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// threeBoxSuite has only three hosts ("boxes"), which are schedulable control planes in the pool shop.
type threeBoxSuite struct {
	*testSetup
	boxes []string
}

func testThreeBoxes(t *testing.T) {
	boxes := []string{"cp1", "cp2", "cp3"}
	s := threeBoxSuite{newTestSetup(t, boxes...), boxes}
	runInOrder(t,
		subtest{"init", s.create},
		subtest{"node reboot refuses a second control plane", s.rebootOne},
		subtest{"the dashboard checks the control planes over SSH", s.dashboard},
		subtest{"an autoscaler adds a replica", s.autoscale},
		subtest{"pool run reboots one control plane at a time", s.rebootAll},
	)
}

func (s threeBoxSuite) create(t *testing.T) {
	text, err := os.ReadFile(s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
	require.NoError(t, err)
	hosts := strings.NewReplacer(s.addresses("cp1")+"]", s.addresses(s.boxes...)+"]", "roles: [master]", "roles: [master, node], pool: shop")
	s.yurtadm(t, "init", "-f", s.writeFile(t, "Clusterfile", hosts.Replace(string(text))))
	s.connect(t)
	s.awaitHealthy(t)
}

// dashboard stops a service whose state only a login shows.
func (s threeBoxSuite) dashboard(t *testing.T) {
	s.runOn(t, "cp2", "systemctl stop yurt-maintenance")
	defer s.runOn(t, "cp2", "systemctl start yurt-maintenance")
	dashboard := s.start(t, "dashboard", "--listen", "127.0.0.1:0")
	dashboard.awaitOutput(t, "#token=")
	address := regexp.MustCompile(`(http://\S+)/#token=(\S+)`).FindStringSubmatch(dashboard.output(t))
	fromOperator := http.Client{Transport: &http.Transport{DialContext: s.lab.DialContext, DisableKeepAlives: true}}
	send := func(method, path, secret string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, address[1]+path, nil)
		require.NoError(t, err)
		request.Header = http.Header{"Origin": {address[1]}, "Authorization": {"Bearer " + secret}}
		response, err := fromOperator.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode, string(body))
		return string(body)
	}
	key := send(http.MethodPost, "/login", address[2])
	dashboard.await(t, func() error {
		if page := send(http.MethodGet, "/view/", key); !strings.Contains(page, "MaintenanceNotRunning") {
			return fmt.Errorf("the page lacks the stopped service:\n%s", page)
		}
		return nil
	})
	require.Contains(t, send(http.MethodGet, "/view/nodes/cp3/journal?unit=yurt-node&lines=1000", key), "opened the link for remote access")
}

func (s threeBoxSuite) autoscale(t *testing.T) {
	s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/busy:1", "while :; do :; done"))
	s.kubectlApply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: busy}, spec: {
		selector: {matchLabels: {app.kubernetes.io/name: busy}}, template: {metadata: {labels: {app.kubernetes.io/name: busy}}, spec: {
		terminationGracePeriodSeconds: 1, containers: [{name: busy, image: "example.com/busy:1", resources: {requests: {cpu: 10m}, limits: {cpu: 50m}}}]}}}}`)
	s.kubectl(t, "autoscale", "deployment", "busy", "--cpu=100%", "--max=2")
	s.kubectl(t, "wait", "deployment/busy", "--for=jsonpath={.status.readyReplicas}=2", "--timeout=5m")
	s.kubectl(t, "delete", "hpa/busy", "deployment/busy")
}

// requireQuorum writes to etcd, through a control plane other than the one that reboots.
func (s threeBoxSuite) requireQuorum(t *testing.T) {
	s.connect(t)
	eventually(t, s.timeout(20*time.Second), func() error {
		return s.api.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, GenerateName: "written-"}})
	})
}

func (s threeBoxSuite) rebootOne(t *testing.T) {
	reboot := s.start(t, "node", "reboot", "cp3")
	reboot.awaitOutput(t, "is rebooting")
	status, out := s.exitStatus(t, "node", "reboot", "cp2", "--no-wait")
	require.NotZero(t, status, out)
	require.Regexp(t, "quorum|maintenance|another control plane", out)
	s.requireQuorum(t)
	s.completeReboot(t, "cp3")
	status, out = reboot.awaitExit(t, s.timeout(3*time.Minute))
	require.Zero(t, status, out)
	s.awaitHealthy(t)
}

func (s threeBoxSuite) rebootAll(t *testing.T) {
	run := s.start(t, "pool", "run", "--pool", "shop", "--script", s.writeFile(t, "patch.sh", "echo ran >>/root/patched\n"), "--reboot")
	var rebooted []string
	for range s.boxes {
		var active []string
		eventually(t, s.timeout(4*time.Minute), func() error {
			var nodeRuns apps.NodeRunList
			if err := s.api.List(t.Context(), &nodeRuns); err != nil {
				return err
			}
			active = nil
			for _, nodeRun := range nodeRuns.Items {
				if nodeRun.Status.Phase.IsActive() {
					active = append(active, nodeRun.Status.Node)
				}
			}
			if require.LessOrEqual(t, len(active), 1, active); len(active) == 0 || slices.Contains(rebooted, active[0]) {
				return errors.New("the next control plane has not started")
			}
			return nil
		})
		s.completeReboot(t, active[0])
		s.requireQuorum(t) // Its own etcd member has not started yet.
		rebooted = append(rebooted, active[0])
	}
	status, out := run.awaitExit(t, s.timeout(5*time.Minute))
	require.Zero(t, status, out)
	require.Contains(t, out, "succeeded on 3 of 3 nodes")
	for _, box := range s.boxes {
		s.runOn(t, box, `test "$(cat /root/patched)" = ran`)
	}
}
