package site

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// kubeletPort is open in every host's firewall, so a host that is up accepts or refuses a connection to it.
	kubeletPort = 10250
	// probeTimeout lets TCP send its first packet twice.
	probeTimeout = 2500 * time.Millisecond
	writeTimeout = 15 * time.Second
)

// Witness reports on its own Node the peers whose hosts do not answer, so that the failover controller can tell a dead
// node from one that is offline.
type Witness struct {
	membership *Membership
	api        watch.Client
	dial       func(ctx context.Context, network, address string) (net.Conn, error)
}

// NewWitness returns the witness of a node.
func NewWitness(membership *Membership, api watch.Client) Witness {
	return Witness{membership: membership, api: api, dial: (&net.Dialer{Timeout: probeTimeout}).DialContext}
}

// Run reports until ctx ends. While no peer is lost it reads the Node once, and writes nothing.
func (w Witness) Run(ctx context.Context) {
	var schedule ReportSchedule
	for ctx.Err() == nil {
		lost, next := w.membership.Lost(), time.Now().Add(ReportPeriod)
		peers := w.probe(ctx, lost)
		if since, due := schedule.Next(time.Now(), peers); due {
			err := w.write(ctx, peers, since)
			if err != nil && len(peers) > 0 && schedule.failures == 0 && ctx.Err() == nil {
				w.membership.Log.Warn("cannot report lost peers, so their pods are not moved", "peers", peers, "cause", err)
			}
			schedule.Record(time.Now(), err == nil)
			if watch.IsDenied(err) { // A removed node must not use up a metered link.
				next = time.Now().Add(slowReportPeriod)
			}
		}
		for ctx.Err() == nil && time.Now().Before(next) && slices.Equal(lost, w.membership.Lost()) {
			time.Sleep(w.membership.Period / 2)
		}
	}
}

// probe returns those of the lost peers whose hosts do not answer at all. Gossip also loses a peer whose yurt-node
// is stopped, or was rolled back.
func (w Witness) probe(ctx context.Context, lost []string) []string {
	var probes sync.WaitGroup
	peers := w.membership.Peers()
	silent := make([]string, len(peers))
	for i, peer := range peers {
		if slices.Contains(lost, peer.Name) {
			probes.Go(func() {
				if w.isSilent(ctx, peer.Address) {
					silent[i] = peer.Name
				}
			})
		}
	}
	probes.Wait()
	return slices.DeleteFunc(silent, func(name string) bool { return name == "" })
}

// isSilent is false after an error of this host, such as a missing route, which says nothing about the peer.
func (w Witness) isSilent(ctx context.Context, address netip.Addr) bool {
	conn, err := w.dial(ctx, "tcp4", netip.AddrPortFrom(address, kubeletPort).String())
	if err == nil {
		_ = conn.Close()
		return false
	}
	netErr, isNetErr := errors.AsType[net.Error](err)
	return isNetErr && netErr.Timeout() || errors.Is(err, syscall.EHOSTUNREACH) // The latter means no reply to ARP.
}

// write sets the Node's condition, with since as its lastTransitionTime. Without peers, it removes the condition.
func (w Witness) write(ctx context.Context, peers []string, since time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var problem condition.Problem
	if len(peers) > 0 {
		problem = condition.Problem{Reason: nodeconfig.PeersLostReason, Cause: nodeconfig.FormatLostPeers(peers)}
	}
	return condition.Renew(ctx, w.api, w.membership.Name, nodeconfig.PeersLostCondition, problem, since)
}
