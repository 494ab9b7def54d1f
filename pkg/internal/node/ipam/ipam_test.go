package ipam

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/containernetworking/cni/pkg/skel"
	current "github.com/containernetworking/cni/pkg/types/100"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// node has the plugin's directories. An allocation binds an address to a sandbox until a reboot. A lease keeps it for
// the pod, across reboots.
type node struct {
	dirs
	t      *testing.T
	subnet string
}

func newNode(t *testing.T, subnet string) *node {
	t.Helper()
	return &node{dirs{leases: filepath.Join(t.TempDir(), "ipam"), allocations: t.TempDir(), pods: t.TempDir()}, t, subnet}
}

func (n *node) args(sandbox, pod string) *skel.CmdArgs {
	return &skel.CmdArgs{
		ContainerID: sandbox, IfName: "eth0", Args: "IgnoreUnknown=1;K8S_POD_UID=" + pod + ";K8S_POD_NAME=web",
		StdinData: fmt.Appendf(nil, `{"cniVersion": "1.0.0", "ipam": {"subnet": %q}}`, n.subnet),
	}
}

// start returns the sandbox's address, or the error text.
func (n *node) start(sandbox, pod string) string {
	assert.NoError(n.t, os.MkdirAll(filepath.Join(n.pods, pod), 0o755))
	result, err := n.add(n.args(sandbox, pod))
	if err != nil {
		return err.Error()
	}
	ip := result.(*current.Result).IPs[0]
	assert.EqualValues(n.t, 1, ip.Gateway.To4()[3])
	return ip.Address.String()
}

func (n *node) stop(sandbox, pod string)     { require.NoError(n.t, n.del(n.args(sandbox, pod))) }
func (n *node) deletePod(pod string)         { require.NoError(n.t, os.Remove(filepath.Join(n.pods, pod))) }
func (n *node) reboot()                      { require.NoError(n.t, os.RemoveAll(n.allocations)) }
func (n *node) leaseFile(addr string) string { return filepath.Join(n.leases, addr) }

func TestPodKeepsItsAddressUntilDeleted(t *testing.T) {
	n := newNode(t, "10.244.1.0/24")
	require.Equal(t, "10.244.1.2/24", n.start("a1", "a"))
	require.Equal(t, "10.244.1.3/24", n.start("b1", "b"))
	n.reboot()
	n.stop("b1", "b")
	require.Equal(t, "10.244.1.4/24", n.start("c1", "c"))
	require.Equal(t, "10.244.1.3/24", n.start("b2", "b"))
	require.Equal(t, "10.244.1.2/24", n.start("a2", "a"))

	n.stop("a1", "a")
	require.NoError(t, n.check(n.args("a2", "a")), "a late DEL releases only its own sandbox")
	require.Error(t, n.check(n.args("a1", "a")))
	n.deletePod("a")
	n.stop("b2", "b")
	require.FileExists(t, n.leaseFile("10.244.1.2"))
	n.stop("a2", "a")
	require.NoFileExists(t, n.leaseFile("10.244.1.2"))
	require.Equal(t, "10.244.1.5/24", n.start("d1", "d"), "a freed address is not reused at once")
}

func TestRunningSandboxesNeverShareAnAddress(t *testing.T) {
	n := newNode(t, "10.244.1.0/24")
	addrs := make([]string, 20)
	var group sync.WaitGroup
	for i := range addrs {
		group.Go(func() { addrs[i] = n.start(fmt.Sprint("sandbox", i), fmt.Sprint("pod", i/2)) })
	}
	group.Wait()
	for i := range addrs {
		require.Contains(t, addrs, fmt.Sprintf("10.244.1.%d/24", i+2))
	}
}

func TestFullSubnetReclaimsOnlyUnallocatedAddresses(t *testing.T) {
	n := newNode(t, "10.244.1.0/30")
	require.Equal(t, "10.244.1.2/30", n.start("a1", "a"))
	require.Contains(t, n.start("b1", "b"), "every address of 10.244.1.0/30 is in use")
	n.stop("a1", "a")
	require.Equal(t, "10.244.1.2/30", n.start("b1", "b"))
	require.Contains(t, n.start("a2", "a"), "in use")
}

func TestContainerWithoutPodGetsNoLease(t *testing.T) {
	n := newNode(t, "10.244.1.0/30")
	require.Equal(t, "10.244.1.2/30", n.start("x", ""))
	require.Contains(t, n.start("y", ""), "in use")
	n.stop("x", "")
	require.Equal(t, "10.244.1.2/30", n.start("y", ""))
	n.reboot()
	require.Equal(t, "10.244.1.2/30", n.start("z", ""))
	require.NoDirExists(t, n.leases)
}

func TestSubnetChangeRemovesOldLeases(t *testing.T) {
	n := newNode(t, "10.244.1.0/24")
	n.start("a1", "a")
	n.stop("a1", "a")
	n.subnet = "10.244.0.0/24"
	require.Equal(t, "10.244.0.2/24", n.start("a2", "a"))
	require.NoFileExists(t, n.leaseFile("10.244.1.2"))
	for _, n.subnet = range []string{"", "10.0.0.0/31", "fd00::/16"} {
		require.Contains(t, n.start("b1", "b"), "must be an IPv4 range")
	}
}

func TestCorruptLeaseIsRepairedIfAllocatedAndRemovedOtherwise(t *testing.T) {
	n := newNode(t, "10.244.1.0/24")
	n.start("a1", "a")
	n.start("b1", "b")
	require.NoError(t, os.WriteFile(n.leaseFile("10.244.1.3"), []byte("{"), 0o644))
	n.stop("a1", "a")
	require.NoError(t, os.WriteFile(n.leaseFile("10.244.1.2"), nil, 0o644))
	n.reboot()
	require.Equal(t, "10.244.1.4/24", n.start("a2", "a"))
	require.Equal(t, "10.244.1.3/24", n.start("b2", "b"))
	require.NoFileExists(t, n.leaseFile("10.244.1.2"))
}
