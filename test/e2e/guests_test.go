//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/test/lab"
)

// TestGuests runs the cases of make test-guests, each in its own lab.
func TestGuests(t *testing.T) {
	t.Run("clock", testClock)
	t.Run("long-outage", testLongOutage)
	t.Run("power-cuts", testPowerCuts)
	t.Run("control-plane", testGuestControlPlane)
	t.Run("arm64", testArm64)
}

// TestGuestBootsOffline is the part of make test that runs a guest.
func TestGuestBootsOffline(t *testing.T) {
	g := newGuestSuite(t)
	runInOrder(t,
		subtest{"Debian 13 joins over SSH", func(t *testing.T) {
			g.createCluster(t, "")
			g.addGuest(t, "box", lab.Guest{Debian: 13})
			g.yurtadm(t, "join", "--pool", "box", "--hosts", g.addresses("box"))
			g.runSamplePod(t, "box")
		}},
		subtest{"pods return after a power cut, with the clock in the past", func(t *testing.T) {
			require.NoError(t, g.lab.Host("box").Disconnect())
			g.powerCycleBox(t, yearsFromNow(-7))
			g.awaitSamplePod(t, "box")
			require.NoError(t, g.lab.Host("box").Reconnect())
			g.awaitReconnected(t, "box")
		}},
	)
}

// guestSuite has the control plane cp1, which is a namespace host because that is much faster, and guests as nodes.
type guestSuite struct{ clusterfileSetup }

func newGuestSuite(t *testing.T, hosts ...string) guestSuite {
	s := newTestSetup(t, append([]string{"cp1"}, hosts...)...)
	s.hasGuests = true
	return guestSuite{clusterfileSetup{s}}
}

func (g guestSuite) createCluster(t *testing.T, extraYAML string) {
	// The emulated guests would otherwise leave etcd too little CPU time.
	require.NoError(t, g.lab.Host("cp1").SetCPUWeight(4))
	g.yurtadm(t, "init", "-f", g.writeClusterfile(t, clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", extraYAML: extraYAML}))
	g.connect(t)
	g.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
}

func (s *testSetup) addGuest(t *testing.T, name string, guest lab.Guest) {
	require.NoError(t, s.lab.AddGuests(t.Context(), guest, name))
	s.requireStockDebian(t, name, guest)
}

// addGuestBehindNAT adds a guest in a site of the same name, and returns that site.
func (g guestSuite) addGuestBehindNAT(t *testing.T, name string, guest lab.Guest) natSite {
	site := g.siteOf(t, name)
	require.NoError(t, site.AddGuests(t.Context(), guest, name))
	g.requireStockDebian(t, name, guest)
	g.copyYurtadmTo(t, name)
	return site
}

// joinByToken joins a guest from addGuestBehindNAT to a pool of the same name.
func (g guestSuite) joinByToken(t *testing.T, guest string) {
	command := g.siteOf(t, guest).joinCommand(g.createToken(t, "--pool", guest, "--site", guest))
	out, err := g.resumeAfterTimeout(t, func() (string, error) { return g.lab.Host(guest).Run(t.Context(), command) })
	t.Log(out)
	require.NoError(t, err)
}

// siteOf returns a guest's site behind NAT, from which cp1 is reachable. The first call creates it.
func (g guestSuite) siteOf(t *testing.T, guest string) natSite {
	return g.addNATSite(t, lab.SiteOptions{Name: guest}, []string{"cp1"})
}

// requireStockDebian checks that a guest has the requested Debian version and cgroup v2, and neither nft nor iptables.
func (s *testSetup) requireStockDebian(t *testing.T, name string, guest lab.Guest) {
	require.Equal(t, fmt.Sprint(guest.Debian, " cgroup2fs"),
		s.runOn(t, name, `. /etc/os-release; echo $VERSION_ID $(stat -fc %T /sys/fs/cgroup) $(command -v nft iptables)`))
}

func yearsFromNow(years int) time.Time { return time.Now().AddDate(years, 0, 0) }

// powerCycleBox cuts the power of the guest "box", and boots it. A zero clock is the right time.
func (s *testSetup) powerCycleBox(t *testing.T, clock time.Time) {
	host := s.lab.Host("box")
	require.NoError(t, errors.Join(host.PowerOff(), host.Boot(t.Context(), lab.BootOptions{Clock: clock})))
}

// awaitOnGuest is awaitScript with a single SSH login, because each login costs an emulated guest a second.
func (s *testSetup) awaitOnGuest(t *testing.T, guest, script string, period time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), s.timeout(4*time.Minute))
	defer cancel()
	_, err := s.lab.Host(guest).Run(ctx, fmt.Sprintf("until %s; do sleep %.2f; done", script, period.Seconds()))
	require.NoError(t, err)
}

// runSamplePod starts the pod "till-GUEST" and a Service for it. It has a hostPort, and always pulls its image.
func (s *testSetup) runSamplePod(t *testing.T, guest string) {
	name := "till-" + guest
	s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app.kubernetes.io/name: %[1]s}}, spec: {
		nodeName: %[2]s, terminationGracePeriodSeconds: 1, containers: [{name: web, image: "example.com/web:7", imagePullPolicy: Always,
		command: [sh, -c, %[3]q, %[1]s], ports: [{containerPort: 8080, hostPort: 8080}]}]}}`, name, guest, serveVersionScript))
	s.kubectl(t, "expose", "pod", name, "--port=80", "--target-port=8080")
	pod := s.awaitPods(t, 1, withAppName(name))[0]
	s.awaitSamplePod(t, guest)
	// The node saves an endpoint a moment after it begins to use it, and a test may cut the power next.
	s.awaitOnGuest(t, guest, fmt.Sprintf(`grep -rh '"%s"' /var/lib/yurtadm/services/endpointslices | grep -q '"ready":true'`, pod.Status.PodIP), time.Second)
}

// awaitSamplePod waits until the pod of runSamplePod responds at its hostPort, and reaches itself by its Service's name.
func (s *testSetup) awaitSamplePod(t *testing.T, guest string) {
	t.Helper()
	name, started := "till-"+guest, time.Now()
	s.awaitOnGuest(t, guest, fmt.Sprintf(`[ "$(curl -sf -m 3 http://%s:8080/)" = %s ]`, s.lab.Host(guest).Address, name), 3*time.Second)
	s.awaitOnGuest(t, guest, "("+podExecScript(name, "timeout 5 wget -qO- http://"+name+".default")+")", 3*time.Second)
	t.Logf("%s responds after %s", name, time.Since(started).Round(time.Second))
}

// clockOffset returns how far a host's clock is ahead.
func (s *testSetup) clockOffset(t *testing.T, host string) time.Duration {
	seconds, err := strconv.ParseInt(s.runOn(t, host, "date +%s"), 10, 64)
	require.NoError(t, err)
	return time.Until(time.Unix(seconds, 0))
}

// awaitReconnected waits until a guest has the right time, runs a new pod, and serves that pod's log.
func (s *testSetup) awaitReconnected(t *testing.T, guest string) {
	t.Helper()
	started := time.Now()
	eventually(t, 2*time.Minute, func() error {
		// yurt-node tolerates 3 s, and the time that a request takes.
		if ahead := s.clockOffset(t, guest); ahead.Abs() > 10*time.Second {
			time.Sleep(3 * time.Second)
			return fmt.Errorf("the clock of %s is ahead by %s", guest, ahead)
		}
		return nil
	})
	s.awaitNode(t, guest, corev1.ConditionTrue)
	pod := fmt.Sprint("new-", guest, "-", started.Unix())
	s.runPod(t, pod, guest)
	eventually(t, s.timeout(time.Minute), func() error {
		if out, err := s.command(t.Context(), kubectlProgram(t), "logs", pod).CombinedOutput(); err != nil {
			time.Sleep(2 * time.Second)
			return errors.New(string(out))
		}
		return nil
	})
	s.kubectl(t, "delete", "pod", pod)
	t.Logf("%s is back after %s", guest, time.Since(started).Round(time.Second))
}
