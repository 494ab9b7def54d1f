package clock

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// minCorrectedOffset is the smallest clock offset that is corrected. HTTP's Date header has whole seconds.
	minCorrectedOffset = 3 * time.Second
	// maxRoundTrip bounds the measurement error that someone can cause by delaying a response.
	maxRoundTrip = 20 * time.Second
)

// errNoOtherControlPlane means that this host is the only control plane.
var errNoOtherControlPlane = errors.New("there is no other control plane")

// Reading is the time at one instant of the host's uptime.
type Reading struct {
	Time   time.Time
	Uptime time.Duration
	// Margin is the greatest possible error of the measurement.
	Margin time.Duration
}

// at returns the time at another instant.
func (r Reading) at(uptime time.Duration) time.Time { return r.Time.Add(uptime - r.Uptime) }

// aheadOf returns how far the reading is ahead of a host's wall clock.
func (r Reading) aheadOf(host System) time.Duration { return r.at(host.Uptime()).Sub(host.Now()) }

func (r Reading) agreesWith(host System) bool {
	return r.aheadOf(host).Abs() <= minCorrectedOffset+r.Margin
}

// ControlPlanes reads the time from the control planes, without trusting this host's clock.
type ControlPlanes struct {
	// Stores returns the image stores of the control planes other than this host, the healthy ones first, and whether
	// this host is a control plane.
	Stores func() (others []nodeconfig.Endpoint, isControlPlane bool)
	CAFile string
	System System
}

// Read returns the first reading if it agrees with this host's clock. Otherwise it returns the median of all
// control planes, so that a single wrong clock does not spread.
func (c ControlPlanes) Read(ctx context.Context) (Reading, error) {
	stores, isControlPlane := c.Stores()
	if len(stores) == 0 {
		return Reading{}, errNoOtherControlPlane
	}
	var readings []Reading
	var errs []error
	for _, store := range stores {
		reading, err := c.readOne(ctx, store)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", store, err))
			continue
		}
		if len(readings) == 0 && reading.agreesWith(c.System) {
			return reading, nil
		}
		readings = append(readings, reading)
	}
	if len(readings) == 0 {
		return Reading{}, errors.Join(errs...)
	}
	if isControlPlane {
		if len(readings) == 1 {
			return Reading{}, errors.Join(append(errs, errors.New("only one other control plane responds, and its clock differs from this host's"))...)
		}
		readings = append(readings, Reading{Time: c.System.Now(), Uptime: c.System.Uptime()})
	}
	return median(readings, c.System), nil
}

// median returns, of two middle readings, the one that is nearer to the host's clock.
func median(readings []Reading, host System) Reading {
	slices.SortFunc(readings, func(a, b Reading) int { return a.at(0).Compare(b.at(0)) })
	lower, upper := readings[(len(readings)-1)/2], readings[len(readings)/2]
	if lower.aheadOf(host).Abs() < upper.aheadOf(host).Abs() {
		return lower
	}
	return upper
}

// readOne uses the Date header, which the image store of every yurtadm version sends, also without credentials.
func (c ControlPlanes) readOne(ctx context.Context, store nodeconfig.Endpoint) (Reading, error) {
	ctx, cancel := context.WithTimeout(ctx, maxRoundTrip)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "https://"+store.String()+"/v2/", nil)
	if err != nil {
		return Reading{}, err
	}
	sent := c.System.Uptime()
	date, err := trust.ServerDate(request, c.CAFile)
	if err != nil {
		return Reading{}, err
	}
	received := c.System.Uptime()
	return Reading{Time: date.Add(time.Second / 2), Uptime: received, Margin: received - sent}, nil
}
