package state

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestRegistriesAndMTUsAreStoredAndPlanned(t *testing.T) {
	before := &Record{Spec: &clusterfile.Cluster{Pools: []clusterfile.Pool{{Name: "shop"}}, Registries: []release.Registry{{Name: "old.example", PlainHTTP: true}}}}
	after := &Record{Spec: toStoredSpec(&clusterfile.Cluster{
		MTU: 1400, Pools: []clusterfile.Pool{{Name: "shop", MTU: 1200}},
		Registries: []release.Registry{{Name: "docker.io", CA: "abc", Mirrors: []string{"https://cache.example"}}},
	}).toClusterSpec()}
	// The plan shows a CA as the start of its SHA-256 hash.
	require.Equal(t, []string{
		"change registry docker.io from none to (HTTPS, CA ba7816bf8f01, mirror https://cache.example)",
		"change registry old.example from (plain HTTP) to none",
		"change spec.mtu from none to 1400",
		"change the mtu of pool shop from none to 1200",
	}, lists.Map(before.Diff(after), Difference.String))
}
