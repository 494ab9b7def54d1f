package failover

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/site"
)

// Kubernetes' defaults, in seconds like all times of the simulation.
const leasePeriod, monitorPeriod, monitorGracePeriod = 10, 5, 50

// simHost is a simulated host, with yurt-node's real schedule of reports.
type simHost struct {
	siteNode // as the API has it

	off, noUplink bool
	rolledBack    bool // to a yurt-node that does not report lost peers
	segment       int  // of the LAN
	clockError    time.Duration
	leaseOffset   int // the second of each leasePeriod in which it renews its Lease
	lossDelay     int // how long a peer must be unreachable to be lost

	lastLease, nextProbe int
	unreachableFor       map[string]int
	lost                 []string
	schedule             site.ReportSchedule
}

func (b *simHost) powerOn() {
	b.off, b.schedule, b.unreachableFor, b.lost, b.nextProbe = false, site.ReportSchedule{}, map[string]int{}, nil, 0
}

func (b *simHost) reaches(peer *simHost) bool { return !peer.off && b.segment == peer.segment }

type simulation struct {
	*rand.Rand
	t        *testing.T
	hosts    []*simHost
	now      int
	detector detector
	// deadAt has the time at which each node was first found dead.
	deadAt map[string]int
}

// simulate runs a scenario on sites of two to four hosts.
func simulate(t *testing.T, scenario func(s *simulation)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, deadAt: map[string]int{}}
			for i := range 2 + s.IntN(3) {
				b := &simHost{
					siteNode: siteNode{name: fmt.Sprint("host", i)}, leaseOffset: s.IntN(leasePeriod),
					lossDelay: 4 + s.IntN(6), clockError: time.Duration(s.IntN(2000)-1000) * time.Hour,
				}
				b.powerOn()
				s.hosts = append(s.hosts, b)
			}
			s.run(20 + s.IntN(20))
			scenario(s)
		})
	}
}

func (s *simulation) run(seconds int) {
	for range seconds {
		s.now++
		now := time.Unix(int64(s.now), 0)
		var siteNodes []siteNode
		for _, b := range s.hosts {
			if !b.off && !b.noUplink && s.now%leasePeriod == b.leaseOffset {
				b.lastLease = s.now
			}
			if s.now%monitorPeriod == 0 {
				b.offline = s.now-b.lastLease > monitorGracePeriod
			}
			if !b.off && !b.rolledBack {
				s.updateReport(b, now.Add(b.clockError))
			}
			siteNodes = append(siteNodes, b.siteNode)
		}
		var verdicts map[string]verdict
		s.detector, verdicts = s.detector.observe(now, siteNodes)
		for _, b := range s.hosts {
			if v := verdicts[b.name]; v.dead && s.deadAt[b.name] == 0 {
				s.deadAt[b.name] = s.now
				s.checkVerdict(b, v)
			}
		}
	}
}

func (s *simulation) updateReport(b *simHost, now time.Time) {
	var lost []string
	for _, peer := range s.hosts {
		if b.unreachableFor[peer.name]++; b.reaches(peer) {
			b.unreachableFor[peer.name] = 0
		} else if b.unreachableFor[peer.name] >= b.lossDelay {
			lost = append(lost, peer.name)
		}
	}
	if s.now < b.nextProbe && slices.Equal(lost, b.lost) {
		return
	}
	b.lost, b.nextProbe = lost, s.now+int(site.ReportPeriod.Seconds())
	if since, due := b.schedule.Next(now, lost); due {
		if b.schedule.Record(now, !b.noUplink); !b.noUplink {
			b.report = report{lost: lost, began: since, renewed: now}
		}
	}
}

// checkVerdict checks the invariants that hold whenever a host is found dead. A witness is an online peer that reports it.
func (s *simulation) checkVerdict(dead *simHost, v verdict) {
	require.True(s.t, dead.offline, "%s is online", dead.name)
	require.NotEmpty(s.t, v.witnesses)
	isFirstHand := false
	for _, b := range s.hosts {
		require.Equal(s.t, !b.offline, slices.Contains(v.witnesses, b.name), "every online peer must agree")
		isFirstHand = isFirstHand || !b.offline && b.unreachableFor[dead.name] >= int(minReportDuration.Seconds())
	}
	require.True(s.t, isFirstHand, "no witness has missed %s for long enough", dead.name)
}

// staggered changes all hosts in a random order, within a number of seconds.
func (s *simulation) staggered(seconds int, change func(*simHost)) {
	for _, i := range s.Perm(len(s.hosts)) {
		change(s.hosts[i])
		s.run(s.IntN(seconds/(len(s.hosts)-1) + 1))
	}
}

// requireOnlyDead runs on, and checks that the first host and no other is found dead in time.
func (s *simulation) requireOnlyDead(earliest, latest int) {
	start := s.now
	s.run(latest + 60)
	require.Len(s.t, s.deadAt, 1)
	require.GreaterOrEqual(s.t, s.deadAt["host0"]-start, earliest)
	require.LessOrEqual(s.t, s.deadAt["host0"]-start, latest)
}

func (s *simulation) requireNoneDead() {
	s.run(500)
	require.Empty(s.t, s.deadAt)
}

func TestDeadHostIsFoundWithin70Seconds(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.hosts[0].off = true
		s.requireOnlyDead(50, 70)
	})
}

func TestUnpluggedHostIsDeadAndItsOwnReportIsIgnored(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.hosts[0].segment = 1
		s.run(s.IntN(15)) // It may still deliver a report of all the others.
		s.hosts[0].noUplink = true
		s.requireOnlyDead(35, 70)
	})
}

func TestDeadUplinkMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(300, func(b *simHost) { b.noUplink = true })
		s.run(s.IntN(300))
		s.staggered(300, func(b *simHost) { b.noUplink = false })
		s.requireNoneDead()
	})
}

func TestSplitLANWithBothSidesOnlineMovesNothingEvenWhenTheUplinkFails(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.hosts[0].segment = 1
		s.run(s.IntN(400))
		s.staggered(20, func(b *simHost) { b.noUplink = true })
		s.run(70 + s.IntN(300))
		s.staggered(90, func(b *simHost) { b.noUplink = false })
		s.requireNoneDead()
	})
}

func TestOnePeerThatReachesTheHostPreventsFailover(t *testing.T) {
	simulate(t, func(s *simulation) {
		if s.hosts[0].noUplink = true; len(s.hosts) > 2 {
			s.hosts[1].segment = 1
		}
		s.requireNoneDead()
	})
}

func TestStaggeredPowerFailureMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(40, func(b *simHost) { b.off = true })
		outage, bootSpread := s.IntN(200), 40
		if s.run(outage); outage > 60 {
			bootSpread = 110
		}
		s.staggered(bootSpread, (*simHost).powerOn)
		s.requireNoneDead()
	})
}

func TestHostThatDiedDuringAnOutageIsFoundAfterIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(0, func(b *simHost) { b.noUplink = true })
		s.run(s.IntN(100))
		s.hosts[0].off = true
		s.run(60 + s.IntN(400))
		s.staggered(0, func(b *simHost) { b.noUplink = false })
		s.requireOnlyDead(120, 150)
	})
}

func TestRestartOfTheControllerOnlyDelaysFailover(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.hosts[0].off = true
		s.run(s.IntN(50))
		s.detector = nil
		s.requireOnlyDead(1, 135)
	})
}

func TestReportThatARollbackLeftBehindMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.hosts[0].off = true
		s.run(15 + s.IntN(20))
		s.staggered(0, func(b *simHost) { b.rolledBack = true })
		s.hosts[0].powerOn()
		s.run(s.IntN(200))
		s.hosts[0].noUplink = true
		s.requireNoneDead()
	})
}

func TestRandomFaultsKeepTheInvariantsAndADeadHostIsFoundInTheEnd(t *testing.T) {
	simulate(t, func(s *simulation) {
		for range 20 {
			switch b := s.hosts[s.IntN(len(s.hosts))]; s.IntN(5) {
			case 0:
				b.off = true
			case 1:
				b.powerOn()
			case 2:
				b.noUplink = !b.noUplink
			case 3:
				b.segment = s.IntN(2)
			case 4:
				s.detector = nil
			}
			s.run(s.IntN(90))
		}
		s.staggered(0, func(b *simHost) { b.powerOn(); b.noUplink, b.segment = false, 0 })
		s.run(20)
		clear(s.deadAt)
		s.hosts[0].off = true
		s.requireOnlyDead(50, 70)
	})
}
