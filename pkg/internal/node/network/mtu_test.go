package network

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func TestPoolMTUOverridesTheClusters(t *testing.T) {
	d := Daemon{StateDir: t.TempDir(), Log: nodetest.Log()}
	require.Equal(t, nodeconfig.MaxMTU, d.maxMTU(Node{Pool: "shop"}))
	require.NoError(t, WriteMTUSettings(d.StateDir, release.MTU{Default: 1300, Pools: map[string]int{"shop": 1400}}))
	var object nodeObject
	require.NoError(t, json.Unmarshal([]byte(`{"metadata": {"labels": {"apps.openyurt.io/nodepool": "shop"}}}`), &object))
	require.Equal(t, 1400, d.maxMTU(object.node()))
	require.Equal(t, 1300, d.maxMTU(Node{Pool: "other"}))
	require.NoError(t, WriteMTUSettings(d.StateDir, release.MTU{}))
	require.Equal(t, nodeconfig.MaxMTU, d.maxMTU(object.node()))
}

func TestRouteHasPeersMTUOnlyIfValidAndSmaller(t *testing.T) {
	// A route with the MTU 0 uses that of its interface.
	for published, want := range map[string]int{"1250": 1250, "1450": 0, "8950": 0, "": 0, "68": 0, "-1": 0, "large": 0} {
		var object nodeObject
		object.Metadata.Annotations = map[string]string{nodeconfig.PodMTUAnnotation: published}
		require.Equal(t, want, routeMTU(1450, object.node()), published)
	}
}

func TestMTUIsPublishedOnlyWhenTheNodeHasAnother(t *testing.T) {
	patches := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		patches <- r.URL.Path + " " + string(body)
	}))
	t.Cleanup(server.Close)
	p := mtuPublisher{api: watch.Client{URL: server.URL, Transport: server.Client().Transport}, node: "n1", dir: t.TempDir()}
	for _, step := range []struct {
		name string
		// actual is the pod network's MTU. saved is the Node's annotation, as the daemon last saw it.
		actual, saved int
		want          string
	}{
		{"a new node", 1450, 0, "1450"},
		{"the daemon has not seen it yet", 1450, 0, ""},
		{"idle", 1450, 1450, ""},
		{"the Node was created again", 1450, 0, "1450"},
		{"idle again", 1450, 1450, ""},
		{"the interface changed", 1250, 1450, "1250"},
		{"it changed back before the daemon saw it", 1450, 1450, "1450"},
	} {
		require.NoError(t, WriteState(p.dir, State{PodCIDR: netip.MustParsePrefix("10.244.1.0/24"), MTU: step.actual}))
		require.NoError(t, saveNodes(p.dir, Nodes{"n1": {MTU: step.saved}}))
		require.NoError(t, p.sync(t.Context()))
		if step.want != "" {
			require.Len(t, patches, 1, step.name)
			require.Equal(t, `/api/v1/nodes/n1 {"metadata":{"annotations":{"apps.yurtadm.io/pod-mtu":"`+step.want+`"}}}`, <-patches, step.name)
		}
		require.Empty(t, patches, step.name)
	}
}
