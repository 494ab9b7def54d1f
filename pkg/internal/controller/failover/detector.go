package failover

import (
	"slices"
	"time"
)

const (
	// minReportDuration is how long a peer must go on reporting a node. Hosts that lose power, or boot, less
	// than this far apart cause no failover. It passes while Kubernetes waits for the node's Lease, so it hardly delays
	// a failover.
	minReportDuration = 45 * time.Second
	// minReportDurationAfterOutage replaces minReportDuration for a node that was offline before the report began, as
	// when a site returns from a power failure. Nobody saw that node die, and it may only be slow to boot.
	minReportDurationAfterOutage = 2 * time.Minute
)

// siteNode is a node of a site.
type siteNode struct {
	name string
	// offline means that the control plane does not hear from the node.
	offline bool
	report  report
}

// report names the peers that do not answer a node. Its times come from that node's clock, so they are only compared
// for equality.
type report struct {
	lost           []string
	began, renewed time.Time
}

// verdict is about an offline node that all its online peers, the witnesses, report as lost. A node without a verdict
// is not dead.
type verdict struct {
	witnesses []string
	// dead is false until each witness has renewed its report late enough.
	dead bool
}

type reportKey struct{ witness, node string }

// evidence is what the detector has seen of one witness's report of one node.
type evidence struct {
	report       report
	wasOffline   bool
	confirmAfter time.Time
	confirmed    bool
}

// detector finds the dead nodes of one site. It does no I/O. A new detector waits again, so nothing is stored.
type detector map[reportKey]evidence

// observe returns the detector's next state, and the verdicts by node name. Only a renewal makes a node dead, and never
// the passing of time: a report may be left over from a witness that has since lost power, or was rolled back to a
// yurt-node that does not report lost peers.
func (d detector) observe(now time.Time, site []siteNode) (detector, map[string]verdict) {
	next, verdicts := detector{}, map[string]verdict{}
	witnesses := slices.DeleteFunc(slices.Clone(site), func(m siteNode) bool { return m.offline })
	reporters := slices.DeleteFunc(slices.Clone(witnesses), func(m siteNode) bool { return len(m.report.lost) == 0 })
	for _, node := range site {
		v := verdict{dead: true}
		for _, witness := range reporters {
			if key := (reportKey{witness.name, node.name}); slices.Contains(witness.report.lost, node.name) {
				next[key] = d[key].update(now, witness.report, node.offline)
				v.witnesses, v.dead = append(v.witnesses, witness.name), v.dead && next[key].confirmed
			}
		}
		if node.offline && len(witnesses) > 0 && len(v.witnesses) == len(witnesses) {
			slices.Sort(v.witnesses)
			verdicts[node.name] = v
		}
	}
	return next, verdicts
}

func (e evidence) update(now time.Time, r report, offline bool) evidence {
	switch {
	case e.confirmAfter.IsZero() || !r.began.Equal(e.report.began):
		e = evidence{confirmAfter: now.Add(minReportDuration)}
		if offline {
			e.confirmAfter = now.Add(minReportDurationAfterOutage)
		}
	case !offline:
		e.confirmed = false
	case e.wasOffline && !r.renewed.Equal(e.report.renewed) && !now.Before(e.confirmAfter):
		e.confirmed = true
	}
	e.report, e.wasOffline = r, offline
	return e
}
