//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/yurtadm/yurtadm/test/lab"
)

const year = 365 * 24 * time.Hour

func testClock(t *testing.T) {
	g := newGuestSuite(t)
	runInOrder(t,
		subtest{"Debian 12 joins by token behind NAT", func(t *testing.T) {
			g.createCluster(t, "")
			g.addGuestBehindNAT(t, "box", lab.Guest{Debian: 12})
			g.joinByToken(t, "box")
			g.runSamplePod(t, "box")
		}},
		subtest{"offline boots with the clock years ahead and behind", g.bootsWithWrongClocks},
		subtest{"the clock is stepped while running", g.clockIsStepped},
	)
}

// bootsWithWrongClocks first boots with the clock in the future, so that the containers of later boots seem older than
// those of that boot.
func (g guestSuite) bootsWithWrongClocks(t *testing.T) {
	site, lastOnline := g.siteOf(t, "box"), time.Now()
	require.NoError(t, site.Disconnect())
	g.powerCycleBox(t, yearsFromNow(5))
	g.awaitSamplePod(t, "box")
	require.Greater(t, g.clockOffset(t, "box"), 4*year)
	for range 2 {
		g.powerCycleBox(t, yearsFromNow(-7))
		g.awaitSamplePod(t, "box")
		ahead := g.clockOffset(t, "box")
		require.Negative(t, ahead)
		require.Less(t, -ahead, time.Since(lastOnline)+10*time.Minute, "the time is saved every ten minutes")
	}
	require.NoError(t, site.Reconnect())
	g.awaitReconnected(t, "box")
}

func (g guestSuite) clockIsStepped(t *testing.T) {
	step := func(years int) { g.runOn(t, "box", fmt.Sprint("date -s @", yearsFromNow(years).Unix())) }
	// A container that starts in the future must start again after the clock has gone back.
	restartSamplePod := func() {
		g.runOn(t, "box", "pkill -f '^sleep infinity'; sleep 2") // That process keeps the sample pod running.
		g.awaitSamplePod(t, "box")
	}
	site := g.siteOf(t, "box")
	require.NoError(t, site.Disconnect())
	step(-3)
	g.awaitOnGuest(t, "box", fmt.Sprintf("[ $(date +%%s) -gt %d ]", time.Now().Add(-time.Minute).Unix()), 2*time.Second)
	step(5)
	restartSamplePod()
	require.Greater(t, g.clockOffset(t, "box"), 4*year)
	require.NoError(t, site.Reconnect())
	g.awaitReconnected(t, "box")
	restartSamplePod()

	step(-3)
	g.awaitReconnected(t, "box")
	g.awaitHealthy(t)
}

// testLongOutage has kubelet certificates that are valid for five minutes instead of a year. The hosts "reused" and
// "removed" are namespace hosts, because they need no kernel of their own.
func testLongOutage(t *testing.T) {
	g := newGuestSuite(t)
	others := func(t *testing.T) natSite {
		return g.addNATSite(t, lab.SiteOptions{Name: "others"}, []string{"cp1"}, "reused", "removed")
	}
	runInOrder(t,
		subtest{"nodes join with short certificates", func(t *testing.T) {
			g.createCluster(t, "---\nkind: ClusterConfiguration\ncontrollerManager: {extraArgs: [{name: cluster-signing-duration, value: 5m}]}\n")
			// A name that was once removed is accepted only with the certificates that the cluster lists for it.
			site, token := others(t), g.createToken(t, "--pool", "others", "--site", "others")
			g.runOn(t, "removed", "echo '"+site.joinCommand(token)+"' >/root/join; sh /root/join")
			g.runOn(t, "reused", site.joinCommand(g.createToken(t, "--pool", "others")))
			g.yurtadm(t, "node", "remove", "reused")
			require.NoError(t, g.lab.Host("reused").Reinstall(t.Context()))
			g.copyYurtadmTo(t, "reused")
			g.runOn(t, "reused", site.joinCommand(g.createToken(t, "--pool", "others")))
			require.NoError(t, site.Disconnect())
			g.yurtadm(t, "node", "remove", "removed")

			g.addGuestBehindNAT(t, "box", lab.Guest{Debian: 13})
			g.joinByToken(t, "box")
			g.runSamplePod(t, "box")
		}},
		subtest{"an offline reboot with expired certificates starts the pods", func(t *testing.T) {
			require.NoError(t, g.siteOf(t, "box").Disconnect())
			for _, host := range []string{"box", "reused", "removed"} {
				time.Sleep(time.Until(g.kubeletCertificateExpiry(t, host)))
			}
			var correctClock time.Time
			g.powerCycleBox(t, correctClock)
			g.awaitSamplePod(t, "box")
		}},
		subtest{"the nodes come back, except the removed one", func(t *testing.T) {
			require.NoError(t, errors.Join(g.siteOf(t, "box").Reconnect(), others(t).Reconnect()))
			for _, node := range []string{"reused", "box"} {
				g.awaitNode(t, node, corev1.ConditionTrue)
				g.awaitReconnected(t, node)
			}
			g.awaitScript(t, "removed", "journalctl -u yurt-node | grep -q 'cannot renew.*was removed'")
			require.Contains(t, g.runOn(t, "removed", "! sh /root/join"), "has already joined with this token", "a host may run its join command at every boot")
			require.Negative(t, time.Until(g.kubeletCertificateExpiry(t, "removed")))
			require.Equal(t, "box cp1 reused", g.nodeNames(t))
		}},
	)
}

func (s *testSetup) kubeletCertificateExpiry(t *testing.T, host string) time.Time {
	certificates, err := cert.ParseCertsPEM([]byte(s.runOn(t, host, "sed '/END CERTIFICATE/q' /var/lib/kubelet/pki/kubelet-client-current.pem")))
	require.NoError(t, err)
	return certificates[0].NotAfter
}
