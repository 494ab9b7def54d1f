//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/test/lab"
)

// testMetrics has one control plane, and two sites behind NAT whose nodes have the same address.
func testMetrics(t *testing.T) {
	s := newTestSetup(t, "cp1")
	north := s.addNATSite(t, lab.SiteOptions{Name: "north"}, []string{"cp1"}, "north1")
	south := s.addNATSite(t, lab.SiteOptions{Name: "south"}, []string{"cp1"}, "south1")
	withPools := func(southInterval string) string {
		text, err := os.ReadFile(s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
		require.NoError(t, err)
		return s.writeFile(t, "Clusterfile", fmt.Sprintf("%s  pools:\n  - {name: north, site: north}\n  - {name: south, site: south, metricsInterval: %s}\n", text, southInterval))
	}
	s.yurtadm(t, "init", "-f", withPools("10m"))
	s.connect(t)
	s.runOn(t, "north1", north.joinCommand(s.createToken(t, "--pool", "north")))
	s.runOn(t, "south1", south.joinCommand(s.createToken(t, "--pool", "south")))
	require.Equal(t, s.node(t, "north1").Status.Addresses[0], s.node(t, "south1").Status.Addresses[0])

	s.awaitTop(t, `(?s)cp1 +\d+m.*north1 +\d+m.*south1 +\d+m`, "nodes")
	// The metrics API cannot select pods by node.
	pods := s.kubectl(t, "get", "pods", "-n", "kube-system", "--field-selector=spec.nodeName=north1", "-o", "name")
	coreDNS := regexp.MustCompile(`coredns\S+`).FindString(pods)
	require.NotEmpty(t, coreDNS, pods)
	s.awaitTop(t, coreDNS+` +\d+m`, "pod", coreDNS, "-n", "kube-system")
	s.checkMetricsTokenIsConfined(t)
	for _, node := range []string{"cp1", "north1", "south1"} {
		require.Regexp(t, `"nodeName": ?"`+node+`"`, s.kubectl(t, "get", "--raw", "/api/v1/nodes/"+node+"/proxy/stats/summary?only_cpu_and_memory=true"))
	}

	s.yurtadm(t, "apply", "-f", withPools("off"))
	s.awaitTop(t, `(?s)north1 +\d+m.*south1 +<unknown>`, "nodes")
	s.awaitHealthy(t)

	// The two sites differ only in their scrapes. Meanwhile the connection to south1's kubelet is closed as idle.
	const window = 2 * time.Minute
	sinceNorth, sinceSouth := countTraffic(t, north), countTraffic(t, south)
	time.Sleep(window)
	t.Logf("bytes in an hour: %d with the default interval, %d with metrics off", sinceNorth()*uint64(time.Hour/window), sinceSouth()*uint64(time.Hour/window))
	scrape := func() uint64 {
		since := countTraffic(t, south)
		require.Contains(t, s.kubectl(t, "get", "--raw", "/api/v1/nodes/south1/proxy/metrics/resource"), "node_cpu_usage_seconds_total")
		return since()
	}
	// The minimum leaves out the node's other traffic.
	first, open := scrape(), min(scrape(), scrape(), scrape())
	t.Logf("bytes of a scrape: %d on a new connection, %d on an open one", first, open)
	require.Less(t, open, first)
}

// checkMetricsTokenIsConfined uses the metrics pod's token at the API server and the kubelet of cp1.
func (s *testSetup) checkMetricsTokenIsConfined(t *testing.T) {
	token := strings.TrimSpace(s.kubectl(t, "create", "token", "metrics-server", "-n", "yurtadm-metrics"))
	const (
		nodes, kubelet = "https://127.0.0.1:6443/api/v1/nodes/", "https://127.0.0.1:10250"
		asScraper      = "Impersonate-User: system:yurtadm:metrics-scraper"
		byPolicy       = "may read only /metrics/resource"
		byKubelet      = "Forbidden (user=system:serviceaccount:yurtadm-metrics:metrics-server"
	)
	for _, c := range []struct{ url, header, want string }{
		{nodes + "cp1/proxy/metrics/resource", asScraper, "node_cpu_usage_seconds_total"},
		{nodes + "cp1/proxy/exec/default/none/none", asScraper, byPolicy},
		{nodes + "cp1/proxy/", asScraper, byPolicy},
		{nodes + "cp1:10250/proxy/metrics/resource", asScraper, byPolicy},
		{nodes + "cp1/proxy/exec/default/none/none", "", "cannot get resource"},
		{kubelet + "/exec/default/none/none", "", byKubelet},
		{kubelet + "/exec/default/none/none", asScraper, byKubelet},
	} {
		out := s.runOn(t, "cp1", fmt.Sprintf("curl -sSk -m 20 -H @- %s <<'END'\nAuthorization: Bearer %s\n%s\nEND\n", c.url, token, c.header))
		assert.Contains(t, out, c.want, "%s %s", c.url, c.header)
	}
}

// awaitTop waits until the output of kubectl top matches a pattern.
func (s *testSetup) awaitTop(t *testing.T, pattern string, args ...string) {
	t.Helper()
	kubectl, want := kubectlProgram(t), regexp.MustCompile(pattern)
	eventually(t, s.timeout(3*time.Minute), func() error {
		if out, _ := s.command(t.Context(), kubectl, append([]string{"top"}, args...)...).CombinedOutput(); !want.Match(out) {
			return fmt.Errorf("kubectl top does not match %s:\n%s", pattern, out)
		}
		return nil
	})
}

// countTraffic returns a function that counts a site's bytes since now, in both directions.
func countTraffic(t *testing.T, site natSite) func() uint64 {
	total := func() uint64 {
		in, out, err := site.Traffic()
		require.NoError(t, err)
		return in + out
	}
	before := total()
	return func() uint64 { return total() - before }
}
