//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/test/lab"
)

const (
	lanAddress = "192.168.7.99"
	// shopScript serves the pod's name, and the files in /data. It starts slowly, as real programs do.
	shopScript = `trap exit TERM; mkdir -p /www /data; busybox ln -s /data /www/data; echo -n $HOSTNAME >/www/index.html; sleep 3; httpd -p 8080 -h /www; sleep infinity & wait`
)

// siteSuite runs the shop of docs/site.md in two sites: oslo, with two nodes ("boxes"), and bergen, with one. Each site also
// has a cash register, which is a client on the LAN and not a node. The sample applications are "till", the checkout
// service that the register calls, "books", which keeps the accounts on a volume, and "printer".
type siteSuite struct {
	*testSetup
	oslo, bergen natSite
}

func testSite(t *testing.T) {
	s := &siteSuite{testSetup: newTestSetup(t, "cp1")}
	s.oslo = s.addNATSite(t, lab.SiteOptions{Name: "oslo"}, []string{"cp1"}, "oslo1", "oslo2", "oslo-register")
	s.bergen = s.addNATSite(t, lab.SiteOptions{Name: "bergen"}, []string{"cp1"}, "bergen1", "bergen-register")
	runInOrder(t,
		subtest{"two shops with the same addresses join", s.join},
		subtest{"each register reaches its own till", s.openShops},
		subtest{"a node uses only its own site's Services and endpoints", s.servicesBySite},
		subtest{"addresses that cannot be used are reported", s.badAddresses},
		subtest{"a dead uplink moves and restarts nothing", s.deadUplink},
		subtest{"offline, the address moves, and all returns after a reboot", s.offlineFailures},
		subtest{"a dead box's pods move, unless they have a volume", s.deadBox},
		subtest{"a split LAN moves nothing", s.splitLAN},
		subtest{"other sites' Services cost no traffic", s.otherSitesTraffic},
	)
}

func (s *siteSuite) join(t *testing.T) {
	s.yurtadm(t, "init", "-f", s.writeSimpleClusterfile(t, repoPath(t, "dist", "edge-v1.36.tar")))
	s.connect(t)
	s.yurtadm(t, "image", "add", writeShellImage(t, "example.com/shop:1", shopScript))
	var joins errgroup.Group
	for nat, hosts := range map[natSite][]string{s.oslo: {"oslo1", "oslo2"}, s.bergen: {"bergen1"}} {
		command := nat.joinCommand(s.createToken(t, "--pool", nat.Name, "--site", nat.Name))
		for _, host := range hosts {
			joins.Go(func() error {
				_, err := s.lab.Host(host).Run(t.Context(), command)
				return err
			})
		}
	}
	require.NoError(t, joins.Wait())
	require.Equal(t, s.lab.Host("oslo1").Address, s.lab.Host("bergen1").Address)
}

// openShops applies the manifests of docs/site.md. All of oslo's Deployments start on oslo1.
func (s *siteSuite) openShops(t *testing.T) {
	manual, err := os.ReadFile(repoPath(t, "docs", "site.md"))
	require.NoError(t, err)
	s.kubectl(t, "cordon", "oslo2")
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		s.kubectlApply(t, block[1]+"---\n"+strings.ReplaceAll(block[1], "oslo", "bergen"))
	}
	s.kubectlApply(t, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: printer, namespace: oslo}, spec: {selector: {matchLabels: {app.kubernetes.io/name: printer}},
		template: {metadata: {labels: {app.kubernetes.io/name: printer}}, spec: {nodeSelector: {yurtadm.io/site: oslo}, containers: [{name: web, image: "example.com/shop:1"}]}}}}`)
	s.awaitPods(t, 4, client.InNamespace("oslo"))
	s.awaitPods(t, 2, client.InNamespace("bergen"))
	s.kubectl(t, "uncordon", "oslo2")
	for _, site := range []string{"oslo", "bergen"} {
		require.Contains(t, s.kubectl(t, "-n", site, "get", "service", "till"), lanAddress)
		s.awaitAnswers(t, site, lanAddress, s.tills(t, site)...)
	}
	s.kubectl(t, "-n", "oslo", "exec", "deploy/books", "--", "sh", "-c", "echo -n 42 >/data/sales")
	s.requireBooksAreForTheTillOnly(t, s.podOn(t, "till", "oslo2").Name, s.podOn(t, "printer", "oslo1").Name)
}

func (s *siteSuite) tills(t *testing.T, site string) (names []string) {
	for _, pod := range s.pods(t, client.InNamespace(site), withAppName("till")) {
		names = append(names, pod.Name)
	}
	return names
}

func (s *siteSuite) podOn(t *testing.T, app, node string) corev1.Pod {
	return s.awaitPods(t, 1, withAppName(app), onNode(node))[0]
}

// awaitAnswers waits until twenty requests of a site's register all succeed, and reach exactly these pods.
func (s *siteSuite) awaitAnswers(t *testing.T, site, address string, pods ...string) {
	t.Helper()
	eventually(t, 2*time.Minute, func() error {
		out, err := s.lab.Host(site+"-register").Run(t.Context(), "for i in $(seq 20); do curl -sSf -m 1 http://"+address+" || exit; echo; done")
		if got := slices.Compact(slices.Sorted(strings.FieldsSeq(out))); err != nil || !slices.Equal(got, slices.Sorted(slices.Values(pods))) {
			return errors.Join(fmt.Errorf("%s answers as %v in %s, want %v", address, got, site, pods), err)
		}
		return nil
	})
}

// requireBooksAreForTheTillOnly needs no API. The till is on oslo2, and the printer on oslo1.
func (s *siteSuite) requireBooksAreForTheTillOnly(t *testing.T, till, printer string) {
	t.Helper()
	s.awaitScript(t, "oslo2", `[ "$(`+podExecScript(till, "timeout 3 wget -qO- http://books/data/sales")+`)" = 42 ]`)
	s.awaitScript(t, "oslo1", "("+podExecScript(printer, "timeout 3 wget -qO- http://till")+")")
	s.runOn(t, "oslo1", "! ("+podExecScript(printer, "timeout 3 wget -qO- http://books")+")")
}

func (s *siteSuite) servicesBySite(t *testing.T) {
	s.kubectlApply(t, `{apiVersion: v1, kind: Service, metadata: {name: everywhere, namespace: oslo}, spec: {selector: {app.kubernetes.io/name: till}, ports: [{port: 80, targetPort: 8080}]}}`)
	for _, site := range []string{"oslo", "bergen"} {
		s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: on-nodes, namespace: %[1]s, labels: {yurtadm.io/site: %[1]s}},
			spec: {type: LoadBalancer, externalIPs: [198.51.100.7], selector: {app.kubernetes.io/name: till}, ports: [{port: 81, targetPort: 8080}]}}`, site))
	}
	for _, site := range []string{"oslo", "bergen"} {
		tills := s.tills(t, site)
		s.awaitAnswers(t, site, s.lab.Host(site+"1").Address+":81", tills...)
		require.Contains(t, tills, s.runOn(t, site+"1", "curl -sSf -m 3 http://198.51.100.7:81"))
	}
	till := s.podOn(t, "till", "bergen1").Name
	fromBergen := func(name string) string {
		return s.runOn(t, "bergen1", "("+podExecScript(till, "timeout 5 wget -qO- http://"+name)+") 2>&1 || true")
	}
	require.Contains(t, fromBergen("everywhere.oslo"), "Connection refused")
	require.Contains(t, fromBergen("till.oslo"), "bad address")
	saved := s.runOn(t, "bergen1", "cat /var/lib/yurtadm/services/*/*")
	require.Contains(t, saved, `"yurtadm.io/site":"bergen"`)
	require.NotContains(t, saved, `"yurtadm.io/site":"oslo"`)
	require.NotContains(t, saved, s.podOn(t, "coredns", "oslo1").Name)
	cached := s.runOn(t, "bergen1", "find /var/lib/yurthub/cache -path '*/services.*' -type f")
	require.Contains(t, cached, "/bergen/till")
	require.NotContains(t, cached, "/oslo/till")
}

func (s *siteSuite) awaitFindings(t *testing.T, code string, n int) (found []finding) {
	t.Helper()
	eventually(t, 2*time.Minute, func() error {
		all := s.status(t).Findings
		if found = slices.DeleteFunc(slices.Clone(all), func(f finding) bool { return f.Code != code }); len(found) != n {
			time.Sleep(2 * time.Second)
			return fmt.Errorf("want %d findings of %s: %+v", n, code, all)
		}
		return nil
	})
	return found
}

func (s *siteSuite) badAddresses(t *testing.T) {
	for name, address := range map[string]string{"taken": s.lab.Host("bergen-register").Address, "second": lanAddress} {
		s.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Service, spec: {type: LoadBalancer, selector: {app.kubernetes.io/name: books}, ports: [{port: 80}]},
			metadata: {name: %s, namespace: bergen, labels: {yurtadm.io/site: bergen}, annotations: {yurtadm.io/lan-address: %s}}}`, name, address))
	}
	require.Contains(t, s.awaitFindings(t, "LoadBalancerPending", 1)[0].Cause, "bergen/till")
	require.Contains(t, s.awaitFindings(t, "LANAddressUnusable", 1)[0].Cause, "the device")
	s.awaitScript(t, "bergen1", "! nft list table ip kube-proxy | grep -q '"+s.lab.Host("bergen-register").Address+" '")
	s.kubectl(t, "-n", "bergen", "delete", "service", "taken", "second")
	s.awaitHealthy(t)
}

// awaitOslo waits until both boxes have that Ready condition, and if it is true until their pods are Ready too.
func (s *siteSuite) awaitOslo(t *testing.T, ready corev1.ConditionStatus) (pods []corev1.Pod) {
	t.Helper()
	s.awaitNode(t, "oslo1", ready)
	s.awaitNode(t, "oslo2", ready)
	if ready == corev1.ConditionTrue {
		pods = s.awaitPods(t, 4, client.InNamespace("oslo"))
	}
	return pods
}

func (s *siteSuite) deadUplink(t *testing.T) {
	before := podAndContainerIDs(s.awaitOslo(t, corev1.ConditionTrue))
	require.NoError(t, s.oslo.Disconnect())
	s.awaitOslo(t, corev1.ConditionUnknown)
	time.Sleep(30 * time.Second) // A dead box's pods would have moved by now.
	s.awaitAnswers(t, "oslo", lanAddress, s.tills(t, "oslo")...)
	s.awaitFindings(t, "NodeDead", 0)
	require.NoError(t, s.oslo.Reconnect())
	require.Equal(t, before, podAndContainerIDs(s.awaitOslo(t, corev1.ConditionTrue)))
}

// lanAddressHolder returns the box to which oslo's register sends its requests, and the other box.
func (s *siteSuite) lanAddressHolder(t *testing.T) (holder, other string) {
	neighbor := s.runOn(t, "oslo-register", "curl -sSf -m 3 -o /dev/null http://"+lanAddress+"; ip neighbor show "+lanAddress)
	for _, boxes := range [][2]string{{"oslo1", "oslo2"}, {"oslo2", "oslo1"}} {
		if strings.Contains(neighbor, s.runOn(t, boxes[0], "cat /sys/class/net/eth0/address")) {
			return boxes[0], boxes[1]
		}
	}
	require.FailNow(t, "no box has the address", neighbor)
	return "", ""
}

func (s *siteSuite) offlineFailures(t *testing.T) {
	tills := map[string]string{"oslo1": s.podOn(t, "till", "oslo1").Name, "oslo2": s.podOn(t, "till", "oslo2").Name}
	printer := s.podOn(t, "printer", "oslo1").Name
	s.awaitAnswers(t, "oslo", lanAddress, tills["oslo1"], tills["oslo2"])
	require.NoError(t, s.oslo.Disconnect())
	holder, other := s.lanAddressHolder(t)

	// The register asks ten times a second, and prints the times of its failures.
	poll := func(seconds int) <-chan []string {
		failures := make(chan []string, 1)
		go func() {
			out, _ := s.lab.Host("oslo-register").Run(t.Context(), fmt.Sprintf(`end=$(($(date +%%s) + %d)); while [ $(date +%%s) -lt $end ]; do
				(at=$(date +%%s.%%N); curl -sf -m 2 -o /dev/null http://%s || echo $at) & sleep 0.1; done; wait`, seconds, lanAddress))
			failures <- slices.Sorted(strings.FieldsSeq(out))
		}()
		return failures
	}
	polling := poll(20)
	time.Sleep(2 * time.Second)
	died := time.Now()
	require.NoError(t, s.lab.Host(holder).PowerOff())
	failures := <-polling
	require.NotEmpty(t, failures)
	last, err := time.ParseDuration(failures[len(failures)-1] + "s")
	require.NoError(t, err)
	outage := time.Unix(0, 0).Add(last).Sub(died)
	t.Logf("the last request that failed was sent %s after the holder lost power", outage.Round(100*time.Millisecond))
	require.Less(t, outage, 10*time.Second)
	s.awaitAnswers(t, "oslo", lanAddress, tills[other])

	polling = poll(30)
	require.NoError(t, s.lab.Host(holder).PowerOn(t.Context()))
	require.Empty(t, <-polling, "requests failed while the box returned")
	s.awaitAnswers(t, "oslo", lanAddress, tills["oslo1"], tills["oslo2"])

	one, two := s.lab.Host("oslo1"), s.lab.Host("oslo2")
	require.NoError(t, errors.Join(one.PowerOff(), two.PowerOff(), one.PowerOn(t.Context()), two.PowerOn(t.Context())))
	s.awaitAnswers(t, "oslo", lanAddress, tills["oslo1"], tills["oslo2"])
	s.requireBooksAreForTheTillOnly(t, tills["oslo2"], printer)
	require.NoError(t, s.oslo.Reconnect())
	s.awaitOslo(t, corev1.ConditionTrue)
	require.Equal(t, printer, s.podOn(t, "printer", "oslo1").Name)
}

func (s *siteSuite) deadBox(t *testing.T) {
	s.awaitHealthy(t)
	books, died := s.podOn(t, "books", "oslo1"), time.Now()
	require.NoError(t, s.lab.Host("oslo1").PowerOff())
	s.podOn(t, "printer", "oslo2")
	t.Logf("the printer runs on the other box after %s", time.Since(died).Round(time.Second))
	require.Less(t, time.Since(died), 90*time.Second)
	require.Contains(t, s.awaitFindings(t, "NodeDead", 1)[0].Cause, books.Name)

	require.NoError(t, s.lab.Host("oslo1").PowerOn(t.Context()))
	s.awaitOslo(t, corev1.ConditionTrue)
	require.Equal(t, books.UID, s.podOn(t, "books", "oslo1").UID)
	s.awaitHealthy(t)
}

func (s *siteSuite) splitLAN(t *testing.T) {
	before := podAndContainerIDs(s.awaitOslo(t, corev1.ConditionTrue))
	one, two := s.lab.Host("oslo1"), s.lab.Host("oslo2")
	holds := func(box string) bool {
		return strings.HasSuffix(s.runOn(t, box, "journalctl -b -u yurt-node -o cat | grep 'LAN address has' | tail -1"), "heldHere=true")
	}
	// Isolated boxes cannot reach each other, but still reach the register and the control plane.
	require.NoError(t, errors.Join(one.Isolate(true), two.Isolate(true)))
	s.awaitFindings(t, "SiteSplit", 2)
	require.True(t, holds("oslo1") && holds("oslo2"))
	s.runOn(t, "oslo-register", "for i in $(seq 20); do curl -sSf -m 3 http://"+lanAddress+" || exit; sleep 0.1; done")

	require.NoError(t, errors.Join(one.Isolate(false), two.Isolate(false)))
	s.awaitAnswers(t, "oslo", lanAddress, s.tills(t, "oslo")...)
	s.awaitFindings(t, "SiteSplit", 0)
	require.NotEqual(t, holds("oslo1"), holds("oslo2"))
	require.Equal(t, before, podAndContainerIDs(s.awaitOslo(t, corev1.ConditionTrue)))
}

// otherSitesTraffic compares two periods, each as long as the test flag -idle says. In the second, 500 other sites get
// a Service each, and five of those Services and their endpoints change every second.
func (s *siteSuite) otherSitesTraffic(t *testing.T) {
	const sites = 500
	measure := func(meanwhile func(i int)) float64 {
		inBefore, outBefore, errBefore := s.bergen.Traffic()
		for i, end := 0, time.Now().Add(*idleFor); time.Now().Before(end); i++ {
			meanwhile(i)
			time.Sleep(200 * time.Millisecond)
		}
		in, out, err := s.bergen.Traffic()
		require.NoError(t, errors.Join(errBefore, err))
		return float64(in + out - inBefore - outBefore)
	}
	quiet := measure(func(int) {})
	busy := measure(func(i int) {
		name := fmt.Sprint("site-", i%sites)
		meta := metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{"yurtadm.io/site": name, discoveryv1.LabelServiceName: name}}
		for _, object := range []client.Object{
			&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: int32(1 + i)}}}},
			&discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{fmt.Sprint("10.209.0.", 1+i%251)}}}},
		} {
			if i < sites {
				require.NoError(t, s.api.Create(t.Context(), object))
			} else {
				require.NoError(t, s.api.Patch(t.Context(), object, client.Merge))
			}
		}
	})
	t.Logf("in %s the link carried %.0f kB when quiet, and %.0f kB while other sites changed: %+.1f%%", *idleFor, quiet/1000, busy/1000, 100*(busy/quiet-1))
	require.Less(t, busy, 1.05*quiet)
}
