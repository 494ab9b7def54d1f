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

// box is a simulated host, with yurt-node's real schedule of reports.
type box struct {
	member // as the API has it

	off, noUplink, rolledBack bool
	segment                   int // of the LAN
	clockError                time.Duration
	phase, lossDelay          int

	lastLease, nextProbe int
	unreachableFor       map[string]int
	lost                 []string
	schedule             site.ReportSchedule
}

func (b *box) powerOn() {
	b.off, b.schedule, b.unreachableFor, b.lost, b.nextProbe = false, site.ReportSchedule{}, map[string]int{}, nil, 0
}

func (b *box) reaches(peer *box) bool { return !peer.off && b.segment == peer.segment }

type simulation struct {
	*rand.Rand
	t        *testing.T
	boxes    []*box
	now      int
	detector detector
	// deadAt has the time at which each node was first found dead.
	deadAt map[string]int
}

// simulate runs a scenario on sites of two to four boxes.
func simulate(t *testing.T, scenario func(s *simulation)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := &simulation{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, deadAt: map[string]int{}}
			for i := range 2 + s.IntN(3) {
				b := &box{member: member{name: fmt.Sprint("box", i)}, phase: s.IntN(leasePeriod), lossDelay: 4 + s.IntN(6), clockError: time.Duration(s.IntN(2000)-1000) * time.Hour}
				b.powerOn()
				s.boxes = append(s.boxes, b)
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
		var members []member
		for _, b := range s.boxes {
			if !b.off && !b.noUplink && s.now%leasePeriod == b.phase {
				b.lastLease = s.now
			}
			if s.now%monitorPeriod == 0 {
				b.offline = s.now-b.lastLease > monitorGracePeriod
			}
			if !b.off && !b.rolledBack {
				s.witness(b, now.Add(b.clockError))
			}
			members = append(members, b.member)
		}
		var verdicts map[string]verdict
		s.detector, verdicts = s.detector.observe(now, members)
		for _, b := range s.boxes {
			if v := verdicts[b.name]; v.dead && s.deadAt[b.name] == 0 {
				s.deadAt[b.name] = s.now
				s.checkVerdict(b, v)
			}
		}
	}
}

func (s *simulation) witness(b *box, now time.Time) {
	var lost []string
	for _, peer := range s.boxes {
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

// checkVerdict has the invariants that hold in every scenario.
func (s *simulation) checkVerdict(dead *box, v verdict) {
	require.True(s.t, dead.offline, "%s is online", dead.name)
	require.NotEmpty(s.t, v.witnesses)
	isFirstHand := false
	for _, b := range s.boxes {
		require.Equal(s.t, !b.offline, slices.Contains(v.witnesses, b.name), "every online peer must agree")
		isFirstHand = isFirstHand || !b.offline && b.unreachableFor[dead.name] >= int(reportHold.Seconds())
	}
	require.True(s.t, isFirstHand, "no witness has missed %s for long enough", dead.name)
}

// staggered changes all boxes in a random order, within a number of seconds.
func (s *simulation) staggered(seconds int, change func(*box)) {
	for _, i := range s.Perm(len(s.boxes)) {
		change(s.boxes[i])
		s.run(s.IntN(seconds/(len(s.boxes)-1) + 1))
	}
}

// requireOnlyDead runs on, and checks that the first box and no other is found dead in time.
func (s *simulation) requireOnlyDead(earliest, latest int) {
	start := s.now
	s.run(latest + 60)
	require.Len(s.t, s.deadAt, 1)
	require.GreaterOrEqual(s.t, s.deadAt["box0"]-start, earliest)
	require.LessOrEqual(s.t, s.deadAt["box0"]-start, latest)
}

func (s *simulation) requireNoneDead() {
	s.run(500)
	require.Empty(s.t, s.deadAt)
}

func TestDeadBoxIsFoundWithin70Seconds(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.boxes[0].off = true
		s.requireOnlyDead(50, 70)
	})
}

func TestUnpluggedBoxIsDeadAndItsOwnReportIsIgnored(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.boxes[0].segment = 1
		s.run(s.IntN(15)) // It may still deliver a report of all the others.
		s.boxes[0].noUplink = true
		s.requireOnlyDead(35, 70)
	})
}

func TestDeadUplinkMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(300, func(b *box) { b.noUplink = true })
		s.run(s.IntN(300))
		s.staggered(300, func(b *box) { b.noUplink = false })
		s.requireNoneDead()
	})
}

func TestSplitLANWithBothSidesOnlineMovesNothingEvenWhenTheUplinkFails(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.boxes[0].segment = 1
		s.run(s.IntN(400))
		s.staggered(20, func(b *box) { b.noUplink = true })
		s.run(70 + s.IntN(300))
		s.staggered(90, func(b *box) { b.noUplink = false })
		s.requireNoneDead()
	})
}

func TestOnePeerThatReachesTheBoxPreventsFailover(t *testing.T) {
	simulate(t, func(s *simulation) {
		if s.boxes[0].noUplink = true; len(s.boxes) > 2 {
			s.boxes[1].segment = 1
		}
		s.requireNoneDead()
	})
}

func TestStaggeredPowerFailureMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(40, func(b *box) { b.off = true })
		outage, bootSpread := s.IntN(200), 40
		if s.run(outage); outage > 60 {
			bootSpread = 110
		}
		s.staggered(bootSpread, (*box).powerOn)
		s.requireNoneDead()
	})
}

func TestBoxThatDiedDuringAnOutageIsFoundAfterIt(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.staggered(0, func(b *box) { b.noUplink = true })
		s.run(s.IntN(100))
		s.boxes[0].off = true
		s.run(60 + s.IntN(400))
		s.staggered(0, func(b *box) { b.noUplink = false })
		s.requireOnlyDead(120, 150)
	})
}

func TestRestartOfTheControllerOnlyDelaysFailover(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.boxes[0].off = true
		s.run(s.IntN(50))
		s.detector = nil
		s.requireOnlyDead(1, 135)
	})
}

func TestReportThatARollbackLeftBehindMovesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		s.boxes[0].off = true
		s.run(15 + s.IntN(20))
		s.staggered(0, func(b *box) { b.rolledBack = true })
		s.boxes[0].powerOn()
		s.run(s.IntN(200))
		s.boxes[0].noUplink = true
		s.requireNoneDead()
	})
}

func TestRandomFaultsKeepTheInvariantsAndADeadBoxIsFoundInTheEnd(t *testing.T) {
	simulate(t, func(s *simulation) {
		for range 20 {
			switch b := s.boxes[s.IntN(len(s.boxes))]; s.IntN(5) {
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
		s.staggered(0, func(b *box) { b.powerOn(); b.noUplink, b.segment = false, 0 })
		s.run(20)
		clear(s.deadAt)
		s.boxes[0].off = true
		s.requireOnlyDead(50, 70)
	})
}
