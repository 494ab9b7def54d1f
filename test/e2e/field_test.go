//go:build e2e

package e2e

import (
	"testing"

	"github.com/yurtadm/yurtadm/test/lab"
)

// fieldSuite checks conditions outside a data center, such as changing addresses, as far as namespace hosts can show
// them. The cluster has the control plane cp1, and edge1, which joins the pool "one" over SSH. shop1 and shop2 join by
// token. They are behind NAT, in the pool and site "shop".
type fieldSuite struct {
	clusterfileSetup
	shopSite natSite
}

func testField(t *testing.T) {
	f := &fieldSuite{clusterfileSetup: clusterfileSetup{newTestSetup(t, "cp1", "edge1")}}
	if *resume != "" { // The test flag -resume reuses a lab, and skips create.
		f.addShop(t)
	}
	f.runIndependently(t, f.create,
		subtest{"the cache of yurthub keeps only what pods need", f.cacheKeepsOnlyWhatPodsNeed},
		subtest{"old images are unpinned", f.oldImagesAreUnpinned}, // containerd pins images against garbage collection
		subtest{"a pod with pull policy Always starts offline", f.pullPolicyAlwaysStartsOffline},
		subtest{"a control plane works without IPv6", f.controlPlaneWorksWithoutIPv6},
		subtest{"a wait shows the cause of a crash loop", f.waitShowsCrashLoop},
		subtest{"Services and hostPorts return after an nftables flush", f.rulesReturnAfterFlush},
		subtest{"forwarding returns after sysctl --system", f.forwardingReturnsAfterSysctl},
		subtest{"pods use a loopback resolver", f.podsUseLoopbackResolver},
		subtest{"systemd-networkd leaves the pod network alone", f.networkdIgnoresPodInterfaces},
		subtest{"the longest names work", f.longestNamesWork},
		subtest{"pods on nodes with different MTUs exchange large datagrams", f.differentMTUs},
		subtest{"registries, the MTU and plain files reach nodes that joined by token", f.settingsReachNodesJoinedByToken},
		subtest{"a node follows its new address", f.onlineAddressChange},
		subtest{"an offline site follows its new addresses", f.offlineAddressChange},
	)
}

func (f *fieldSuite) baseClusterfile(t *testing.T) clusterfileContent {
	return clusterfileContent{image: repoPath(t, "dist", "demo-v1.tar"), controlPlanes: "cp1", nodes: []string{"edge1 pool: one"}}
}

func (f *fieldSuite) addShop(t *testing.T) {
	f.shopSite = f.addNATSite(t, lab.SiteOptions{Name: "shop"}, []string{"cp1"}, "shop1", "shop2")
}

func (f *fieldSuite) create(t *testing.T) {
	f.addShop(t)
	f.runOn(t, "cp1", disableIPv6)
	f.yurtadm(t, "init", "-f", f.writeClusterfile(t, f.baseClusterfile(t)))
	f.connect(t)
	f.yurtadm(t, "image", "add", writeShellImage(t, "example.com/web:7", serveVersionScript))
	token := f.createToken(t, "--pool", "shop", "--site", "shop")
	for _, host := range []string{"shop1", "shop2"} {
		f.runOn(t, host, f.shopSite.joinCommand(token))
	}
	f.awaitHealthy(t)
}
