package balancer

import (
	"slices"
	"time"
)

// ReportAPIWriteResult takes the result of a periodic write through the balancer, such as the renewal of a Lease. A success
// shows that the API server and its etcd work, so it replaces the next periodic probe. A failure starts a probe.
func (b *Balancer) ReportAPIWriteResult(succeeded bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	inUse := slices.DeleteFunc(slices.Clone(b.backends), func(be *backend) bool { return len(be.conns) == 0 })
	for _, be := range inUse {
		be.lastWrite = time.Time{}
		switch {
		case !succeeded && be.health == ready:
			be.triggerProbe()
		case succeeded && len(inUse) == 1: // Otherwise it is unknown which server has responded.
			be.lastWrite, b.lastReady = time.Now(), time.Now()
		}
	}
}

// canSkipProbe reports whether a recent write replaces a periodic probe. The server is still probed as often as one
// that is not in use, which also keeps the probes' connection open.
func (b *Balancer) canSkipProbe(be *backend) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Writes have the same period as probes, so one may be a little late.
	isRecent := time.Since(be.lastWrite) < b.timing.ActiveInterval*3/2
	return be.health == ready && isRecent && time.Since(be.lastProbe) < b.timing.StandbyInterval
}
