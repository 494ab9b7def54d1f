package clock

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

func TestTheTimeIsTheMedianOfTheControlPlanesWithAValidCertificate(t *testing.T) {
	const minute = time.Minute
	ca := nodetest.NewCA(t)
	for _, test := range []struct {
		name           string
		ahead          time.Duration // how far the host's clock is ahead of the real time
		isControlPlane bool
		others         []time.Duration // how far each other control plane's clock is ahead
		want           time.Duration
		wantError      string
	}{
		{name: "years behind", ahead: -7 * year, others: []time.Duration{0}},
		{name: "years ahead", ahead: 7 * year, others: []time.Duration{0}},
		{name: "the first is wrong", others: []time.Duration{30 * minute, 0, 0}},
		{name: "the first agrees", ahead: 9 * minute, others: []time.Duration{9 * minute, 0, 0}, want: 9 * minute},
		{name: "two differ", ahead: minute, others: []time.Duration{30 * minute, 0}},
		{name: "outside the certificate's validity", others: []time.Duration{year, -year}, wantError: "expired or is not yet valid"},
		{name: "a control plane is outvoted", ahead: -7 * year, isControlPlane: true, others: []time.Duration{0, 0}},
		{name: "a control plane is the median", isControlPlane: true, others: []time.Duration{-9 * minute, 9 * minute}},
		{name: "one against one", isControlPlane: true, others: []time.Duration{9 * minute}, wantError: "only one other"},
		{name: "alone", isControlPlane: true, wantError: errNoOtherControlPlane.Error()},
	} {
		t.Run(test.name, func(t *testing.T) {
			host := newFakeHost(t)
			host.ahead = test.ahead
			var stores []nodeconfig.Endpoint
			for _, ahead := range test.others {
				store, _ := ca.Serve("127.0.0.1:0", dateHandler(host.realTime.Add(ahead)))
				stores = append(stores, store)
			}
			reading, err := ControlPlanes{CAFile: ca.File, System: host, Stores: func() ([]nodeconfig.Endpoint, bool) { return stores, test.isControlPlane }}.Read(t.Context())
			if test.wantError != "" {
				require.ErrorContains(t, err, test.wantError)
				return
			}
			require.NoError(t, err)
			require.WithinDuration(t, host.realTime.Add(test.want), reading.Time, time.Second)
		})
	}
}

func TestAServerOfAnotherClusterCannotSetTheTime(t *testing.T) {
	host := newFakeHost(t)
	store, _ := nodetest.NewCA(t).Serve("127.0.0.1:0", dateHandler(host.realTime))
	source := ControlPlanes{CAFile: nodetest.NewCA(t).File, System: host}
	_, err := source.readOne(t.Context(), store)
	require.ErrorContains(t, err, "unknown authority")
}

func dateHandler(date time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", date.UTC().Format(http.TimeFormat))
		w.WriteHeader(http.StatusUnauthorized)
	}
}
