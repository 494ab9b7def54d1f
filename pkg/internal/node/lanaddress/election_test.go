package lanaddress

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/address"
)

// simulatedNode is a node on one of the two sides into which a LAN can split.
type simulatedNode struct {
	election
	isOn, isEligible bool
	side             int
	// delay is how long the node lets the others take the address first.
	delay int
}

type simulatedLAN struct {
	random *rand.Rand
	nodes  []*simulatedNode
	// hasDevice puts a printer with the same address on side 0.
	hasDevice bool
	loss      float64
}

func newLAN(seed uint64) *simulatedLAN {
	l := &simulatedLAN{random: rand.New(rand.NewPCG(seed, 0))}
	for i := range 2 + l.random.IntN(3) {
		l.nodes = append(l.nodes, &simulatedNode{election: election{self: hardwareAddress(fmt.Sprint(i))}, isOn: true, isEligible: true, delay: l.random.IntN(2 * delayChoices)})
	}
	return l
}

// run lets all nodes act before any packet arrives, so that they can take the address at the same time.
func (l *simulatedLAN) run(ticks int) {
	const isAnnouncement, isProbeReply = true, false
	arrives := func() bool { return l.random.Float64() >= l.loss }
	for range ticks {
		actions := map[*simulatedNode]action{}
		for _, n := range l.nodes {
			if n.isOn {
				actions[n] = n.step(n.isEligible, n.delay)
			}
		}
		for _, from := range l.nodes {
			if actions[from] == probe && l.hasDevice && from.side == 0 && arrives() {
				from.recordUse("printer", isProbeReply)
			}
			for _, to := range l.nodes {
				switch {
				case to == from || !to.isOn || to.side != from.side || !arrives():
				case actions[from] == announce:
					to.recordUse(from.self, isAnnouncement)
				case actions[from] == probe && to.holding:
					from.recordUse(to.self, isProbeReply)
				}
			}
		}
	}
}

func (l *simulatedLAN) holders(side int) (holders []*simulatedNode) {
	for _, n := range l.nodes {
		if n.isOn && n.holding && n.side == side {
			holders = append(holders, n)
		}
	}
	return holders
}

const (
	// failoverTicks is five seconds. A node's delay is always below 2*delayChoices ticks.
	failoverTicks = claimAfter + 2*delayChoices
	settleTicks   = 2*conflictCheckPeriod + 2*failoverTicks
)

func TestAnotherNodeTakesTheAddressOfADeadHolderAndKeepsIt(t *testing.T) {
	for seed := range uint64(200) {
		l := newLAN(seed)
		l.run(settleTicks + l.random.IntN(100))
		require.Len(t, l.holders(0), 1, seed)
		dead := l.holders(0)[0]
		dead.isOn = false
		l.run(failoverTicks)
		require.Len(t, l.holders(0), 1, seed)
		successor := l.holders(0)[0]

		dead.election, dead.isOn = election{self: dead.self}, true
		for range settleTicks {
			l.run(1)
			require.Equal(t, []*simulatedNode{successor}, l.holders(0), seed)
		}
	}
}

func TestEachSideOfALANSettlesOnOneHolderAfterAnyFaults(t *testing.T) {
	for seed := range uint64(200) {
		l := newLAN(seed)
		for range 20 {
			switch n := l.nodes[l.random.IntN(len(l.nodes))]; l.random.IntN(5) {
			case 0:
				n.election, n.isOn = election{self: n.self}, !n.isOn
			case 1:
				n.side = 1 - n.side
			case 2:
				n.isEligible = !n.isEligible
			case 3:
				l.hasDevice = !l.hasDevice
			}
			l.loss = l.random.Float64() / 2
			l.run(l.random.IntN(40))
			l.loss = 0
			l.run(settleTicks)
			for side := range 2 {
				want := 0
				for _, n := range l.nodes {
					if n.isOn && n.isEligible && n.side == side && (side == 1 || !l.hasDevice) {
						want = 1
					}
				}
				require.Len(t, l.holders(side), want, "seed %d, side %d", seed, side)
			}
		}
	}
}

func TestTheAddressOfAnotherDeviceIsNeverTaken(t *testing.T) {
	for seed := range uint64(50) {
		l := newLAN(seed)
		l.hasDevice = true
		for range 500 {
			l.run(1)
			require.Empty(t, l.holders(0), seed)
		}
		require.EqualValues(t, "printer", l.nodes[0].otherDevice)
	}
}

func TestOnlyAFreeAddressOfAnAttachedSubnetIsServed(t *testing.T) {
	lans := LANs{
		Assigned: []address.AssignedAddress{{Prefix: netip.MustParsePrefix("10.64.0.2/30"), Interface: "wwan0"}, {Prefix: netip.MustParsePrefix("192.168.7.11/24"), Interface: "eth0"}},
		Reserved: []netip.Addr{netip.MustParseAddr("192.168.7.1")},
	}
	own, err := lans.Find(netip.MustParseAddr("192.168.7.99"))
	require.NoError(t, err)
	require.Equal(t, "eth0", own.Interface)
	for text, want := range map[string]string{
		"192.168.7.1": "gateway", "192.168.7.11": "node", "192.168.7.0": "first or last", "192.168.7.255": "first or last", "192.168.8.99": "none of the host's subnets",
	} {
		_, err := lans.Find(netip.MustParseAddr(text))
		require.ErrorContains(t, err, want, text)
	}
}
