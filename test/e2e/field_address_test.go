//go:build e2e

package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

// onlineAddressChange gives edge1, which joined over SSH, another address, as DHCP might, and then its own again.
func (f *fieldSuite) onlineAddressChange(t *testing.T) {
	original, file := f.addresses("edge1"), f.export(t)
	pod := f.runPod(t, "moving", "edge1")
	f.kubectl(t, "expose", "pod", "moving", "--type=NodePort", "--port=8080")
	nodePort := strings.TrimSpace(f.kubectl(t, "get", "service", "moving", "-o", "jsonpath={.spec.ports[0].nodePort}"))
	containers := podAndContainerIDs(f.pods(t, withAppName("moving")))

	f.setAddress(t, "edge1", freeAddress)
	f.awaitNodeAt(t, "edge1", freeAddress, "moving")
	f.awaitScript(t, "cp1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:8080/)" = moving ]`, pod.Status.PodIP))
	f.awaitScript(t, "cp1", fmt.Sprintf(`[ "$(curl -sf -m 2 http://%s:%s/)" = moving ]`, freeAddress, nodePort))

	stale := expectedFinding{"NodeAddressStale", "has moved to the address " + freeAddress}
	require.Equal(t, "edge1", stale.findIn(f.awaitFindings(t, stale)).Node)
	require.Equal(t, []string{original}, f.plan(t, f.saveClusterfile(t, file)).Skipped)
	file.replaceAddress(t, original, freeAddress)
	planned := f.plan(t, f.saveClusterfile(t, file))
	planned.find(t, "update-address", "edge1")
	for _, change := range planned.Changes {
		require.NotRegexp(t, `^(start|write|remove|drain|reset)-`, change.ID, "yurt-node's files must equal those of apply")
	}

	f.setAddress(t, "edge1", original)
	f.awaitNodeAt(t, "edge1", original, "moving")
	require.Equal(t, containers, podAndContainerIDs(f.pods(t, withAppName("moving"))))
	f.kubectl(t, "delete", "pod/moving", "service/moving")
}

// offlineAddressChange gives both nodes of the site "shop" other addresses, as a new router would, while that site is
// offline.
func (f *fieldSuite) offlineAddressChange(t *testing.T) {
	hosts := []string{"shop1", "shop2"}
	var original, changed, podIPs, containers []string
	for i, host := range hosts {
		address := f.addresses(host)
		original, changed = append(original, address), append(changed, fmt.Sprint(address[:strings.LastIndex(address, ".")+1], 101+i))
		podIPs = append(podIPs, f.runPod(t, "on-"+host, host).Status.PodIP)
		containers = append(containers, podAndContainerIDs(f.pods(t, withAppName("on-"+host)))...)
		f.awaitScript(t, host, "grep -qF "+hosts[1-i]+" /var/lib/yurtadm/network/peer-addresses.json")
		require.Equal(t, "600", f.runOn(t, host, "stat -c %a /var/lib/yurtadm/site.json"))
	}
	moveTo := func(addresses []string) {
		for i, host := range hosts {
			f.setAddress(t, host, addresses[i])
		}
		for i, host := range hosts {
			f.awaitScript(t, host, fmt.Sprintf(`for ns in /run/netns/*; do
				if nsenter --net="$ns" ip -o -4 address | grep -qF ' %s/'; then pod=$ns; fi
			done
			[ "$(nsenter --net="$pod" curl -sf -m 2 http://%s:8080/)" = on-%s ]`, podIPs[i], podIPs[1-i], hosts[1-i]))
		}
	}

	require.NoError(t, f.shopSite.Disconnect())
	moveTo(changed)
	require.Contains(t, f.node(t, "shop1").Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: original[0]})
	require.NoError(t, f.shopSite.Reconnect())
	for i, host := range hosts {
		f.awaitNodeAt(t, host, changed[i], "on-"+host)
	}

	moveTo(original)
	for i, host := range hosts {
		f.awaitNodeAt(t, host, original[i], "on-"+host)
		require.Equal(t, containers[i:i+1], podAndContainerIDs(f.pods(t, withAppName("on-"+host))))
	}
	f.kubectl(t, "delete", "pod", "on-shop1", "on-shop2")
}

// awaitNodeAt waits until a Node and its serving certificate have an address, and the logs of a pod from runPod can be read.
func (f *fieldSuite) awaitNodeAt(t *testing.T, node, address, pod string) {
	t.Helper()
	eventually(t, 3*time.Minute, func() error {
		if got := f.node(t, node).Status.Addresses; !slices.Contains(got, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: address}) {
			return fmt.Errorf("node %s has the addresses %v, want %s", node, got, address)
		}
		block, _ := pem.Decode([]byte(f.runOn(t, node, "sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' /var/lib/kubelet/pki/kubelet-server-current.pem || true")))
		if block == nil {
			return fmt.Errorf("node %s has no serving certificate", node)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		require.NoError(t, err)
		return certificate.VerifyHostname(address)
	})
	f.awaitNode(t, node, corev1.ConditionTrue)
	eventually(t, 3*time.Minute, func() error {
		out, err := f.command(t.Context(), kubectlProgram(t), "logs", pod, "--request-timeout=10s").CombinedOutput()
		if err != nil || string(out) != "serving "+pod+"\n" {
			return errors.Join(fmt.Errorf("kubectl logs printed %q", out), err)
		}
		return nil
	})
}
