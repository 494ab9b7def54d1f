package site

import (
	"slices"
	"time"
)

const (
	// ReportPeriod is how often a node probes its lost peers, and renews a recent report of them.
	ReportPeriod = 10 * time.Second
	// recentFor is longer than the failover controller waits for a report to be renewed. An older report is renewed
	// every slowReportPeriod, because a host may be dead for weeks at a site with a metered link.
	recentFor, slowReportPeriod = 4 * time.Minute, 5 * time.Minute
	// outageFailures is how many writes in a row must fail for the report to count as a new one.
	outageFailures = 3
)

// ReportSchedule decides when a node writes its report of lost peers. It does no I/O.
type ReportSchedule struct {
	peers          []string
	since, written time.Time
	failures       int
}

// Next reports whether the peers must be written now, and the time at which their report began. The first call is
// always due, which replaces a report from before a restart.
func (s *ReportSchedule) Next(now time.Time, peers []string) (since time.Time, due bool) {
	if s.since.IsZero() || s.failures >= outageFailures || !slices.Equal(peers, s.peers) {
		s.peers, s.since = peers, now
		return now, true
	}
	return s.since, s.failures > 0 || len(peers) > 0 && (now.Sub(s.since) < recentFor || now.Sub(s.written) >= slowReportPeriod)
}

// Record takes the result of a write.
func (s *ReportSchedule) Record(now time.Time, succeeded bool) {
	if s.failures++; succeeded {
		s.written, s.failures = now, 0
	}
}
