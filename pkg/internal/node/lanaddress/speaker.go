package lanaddress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mdlayher/arp"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/services"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// delayChoices is the number of different delays among equally preferred nodes, so that they seldom claim together.
	delayChoices = 4
	// maxReported limits the size of the Node's condition.
	maxReported = 5

	holderChanged = "a LAN address has changed its holder"
)

// Speaker takes part in the election for each LAN address of its site, and answers for those that it holds.
type Speaker struct {
	Node     string
	Services func() []services.LANService
	LANs     func() LANs
	// CanForward reports whether kube-proxy has written its rules.
	CanForward func() bool
	Log        *slog.Logger

	problem atomic.Pointer[condition.Problem]
	inUse   atomic.Pointer[[]netip.Addr]
	// Only Run uses these.
	inbox     chan received
	links     map[string]*link
	elections map[netip.Addr]*interfaceElection
}

// interfaceElection is an election on one interface.
type interfaceElection struct {
	election
	// link is the interface's ARP socket.
	link *link
	// serviceTag is the same on all nodes that serve the same Service. Their ARP announcements carry it as the target
	// hardware address, which tells them from the packets of other devices.
	serviceTag net.HardwareAddr
	// otherDeviceTicks is for how long another device has had the address.
	otherDeviceTicks int
}

// isUsedByOtherDevice is false at first, because a peer's reply can arrive before its first announcement.
func (c *interfaceElection) isUsedByOtherDevice() bool { return c.otherDeviceTicks > 2*announcePeriod }

// Problem names the addresses at which this node cannot answer.
func (s *Speaker) Problem() condition.Problem { return *cmp.Or(s.problem.Load(), &condition.Problem{}) }

// InUse returns the Services' addresses for which another device answers, in order.
func (s *Speaker) InUse() []netip.Addr { return *cmp.Or(s.inUse.Load(), new([]netip.Addr)) }

// Run takes part in the elections until ctx ends. It opens no socket while the site has no LAN address.
func (s *Speaker) Run(ctx context.Context) {
	s.inbox, s.links, s.elections = make(chan received, 64), map[string]*link{}, map[netip.Addr]*interfaceElection{}
	defer s.closeLinks(func(*link) bool { return true })
	for ticks := time.Tick(tick); ; {
		select {
		case <-ctx.Done():
			return
		case packet := <-s.inbox:
			s.receive(packet)
		case <-ticks:
			s.step(ctx)
		}
	}
}

func (s *Speaker) receive(packet received) {
	if c := s.elections[packet.SenderIP]; c != nil && c.link == packet.link {
		wasHolding := c.holding
		c.recordUse(hardwareAddress(packet.SenderHardwareAddr.String()), bytes.Equal(packet.TargetHardwareAddr, c.serviceTag))
		if wasHolding && !c.holding {
			s.Log.Info(holderChanged, "address", packet.SenderIP, "holder", packet.SenderHardwareAddr.String(), "heldHere", false)
		}
	} else if c := s.elections[packet.TargetIP]; c != nil && c.link == packet.link && c.holding && packet.Operation == arp.OperationRequest {
		_ = c.link.client.Reply(packet.Packet, c.link.client.HardwareAddr(), packet.TargetIP) // The client asks again.
	}
}

func (s *Speaker) step(ctx context.Context) {
	s.closeLinks(func(l *link) bool { return l.failed.Load() })
	servicesAt := map[netip.Addr][]services.LANService{}
	for _, service := range s.Services() {
		servicesAt[service.Address] = append(servicesAt[service.Address], service)
	}
	canForward := len(servicesAt) > 0 && s.CanForward()
	current, isNeeded := map[netip.Addr]*interfaceElection{}, map[*link]bool{}
	var (
		problems []string
		inUse    []netip.Addr
	)
	for address, sharing := range servicesAt {
		c, err := s.electionFor(ctx, address, sharing[0].Name)
		if c != nil {
			current[address], isNeeded[c.link] = c, true
			if err = s.stepElection(c, address, sharing, canForward); c.isUsedByOtherDevice() {
				inUse, err = append(inUse, address), fmt.Errorf("the device %s uses it", c.otherDevice)
			}
		}
		if err != nil {
			problems = append(problems, fmt.Sprintf("%s of Service %s: %v", address, sharing[0].Name, err))
		}
	}
	s.elections = current
	s.closeLinks(func(l *link) bool { return !isNeeded[l] })
	slices.SortFunc(inUse, netip.Addr.Compare)
	s.inUse.Store(&inUse)
	s.report(problems)
}

// electionFor returns nil without an error while the interface has no carrier.
func (s *Speaker) electionFor(ctx context.Context, address netip.Addr, service string) (*interfaceElection, error) {
	own, err := s.LANs().Find(address)
	if err != nil || !own.Up {
		return nil, err
	}
	l := s.links[own.Interface]
	if l == nil {
		if l, err = openLink(ctx, own.Interface, s.inbox); err != nil {
			return nil, fmt.Errorf("listen for ARP on %s: %w", own.Interface, err)
		}
		s.links[own.Interface] = l
	}
	c := s.elections[address]
	if c == nil || c.link != l {
		c = &interfaceElection{election: election{self: hardwareAddress(l.client.HardwareAddr().String())}, link: l}
	}
	hash := sha256.Sum256([]byte(service))
	c.serviceTag = append(net.HardwareAddr{0x02}, hash[:5]...) // 0x02 marks a locally administered address.
	return c, nil
}

// stepElection runs one tick of an election. Nodes that have an endpoint go first, since their traffic needs no second hop.
func (s *Speaker) stepElection(c *interfaceElection, address netip.Addr, sharing []services.LANService, canForward bool) (err error) {
	delay := int(sha256.Sum256([]byte(s.Node + " " + address.String()))[0] % delayChoices)
	if !slices.ContainsFunc(sharing, func(service services.LANService) bool { return service.HasLocalEndpoint }) {
		delay += delayChoices
	}
	// A Service needs another node if it has externalTrafficPolicy: Local, and all its ready endpoints are elsewhere.
	isEligible := canForward && slices.ContainsFunc(sharing, func(service services.LANService) bool { return !service.NeedsOtherNode })
	wasHolding := c.holding
	switch c.step(isEligible, delay) {
	case announce:
		err = c.link.announce(address, c.serviceTag)
	case probe:
		err = c.link.probe(address)
	case wait:
	}
	if c.holding != wasHolding {
		s.Log.Info(holderChanged, "address", address, "heldHere", c.holding)
	}
	if c.otherDeviceTicks++; c.otherDevice == "" {
		c.otherDeviceTicks = 0
	}
	return err
}

func (s *Speaker) closeLinks(shouldClose func(*link) bool) {
	for name, l := range s.links {
		if shouldClose(l) {
			_ = l.client.Close()
			delete(s.links, name)
		}
	}
}

func (s *Speaker) report(problems []string) {
	var problem condition.Problem
	if slices.Sort(problems); len(problems) > 0 {
		problem = condition.Problem{Reason: nodeconfig.LANAddressUnusable, Cause: strings.Join(problems[:min(len(problems), maxReported)], "; ")}
	}
	if problem != s.Problem() && problem.Cause != "" {
		s.Log.Warn("cannot answer at a LAN address", "cause", problem.Cause)
	}
	s.problem.Store(&problem)
}
