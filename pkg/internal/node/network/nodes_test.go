package network

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

func nodeJSON(n, version int) string {
	return fmt.Sprintf(`{"metadata": {"name": "n%d", "resourceVersion": "%d"},
		"spec": {"podCIDRs": ["fd00::/64", "10.244.%[1]d.0/24"]},
		"status": {"addresses": [{"type": "ExternalIP", "address": "198.51.100.1"}, {"type": "InternalIP", "address": "192.0.2.%[1]d"}]}}`, n, version)
}

func nodes(numbers ...byte) Nodes {
	all := Nodes{}
	for _, n := range numbers {
		all[fmt.Sprint("n", n)] = Node{Address: netip.AddrFrom4([4]byte{192, 0, 2, n}), PodCIDR: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, n, 0}), 24)}
	}
	return all
}

func TestSiteIsListedOnceAndWatchedUntilResourceVersionExpiresOrNodeLeaves(t *testing.T) {
	requests, responses := make(chan string), make(chan string)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		select {
		case requests <- fmt.Sprintf("%s %s watch=%s from=%s%s", r.URL.Path, query.Get("labelSelector"), query.Get("watch"), query.Get("resourceVersion"), query.Get("continue")):
			fmt.Fprint(w, <-responses)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	latest := make(chan Nodes, 1)
	go WatchSiteNodes(t.Context(), watch.Client{URL: server.URL, Transport: server.Client().Transport, Log: nodetest.Log()}, "n2", latest)
	event := func(kind, object string) string { return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object) }

	const own, site, noSite = "/api/v1/nodes/n2  ", "/api/v1/nodes yurtadm.io/site=a ", "/api/v1/nodes !yurtadm.io/site "
	// Each step has the request, the nodes that were published before it, and the response.
	for _, step := range []struct {
		request   string
		published Nodes
		response  string
	}{
		{own + "watch= from=", nil, `{"metadata": {"labels": {"yurtadm.io/site": "a"}}}`},
		{site + "watch= from=", nil, `{"metadata": {"continue": "page2"}, "items": [` + nodeJSON(1, 1) + `]}`},
		{site + "watch= from=page2", nil, `{"metadata": {"resourceVersion": "5"}, "items": [` + nodeJSON(2, 2) + `, {"metadata": {"name": "no-range"}}]}`},
		{site + "watch=true from=5", nodes(1, 2), event("ADDED", nodeJSON(3, 6)) + event("DELETED", nodeJSON(1, 7)) + `{"type": "cut o`},
		{site + "watch=true from=7", nodes(2, 3), event("MODIFIED", nodeJSON(3, 8)) + event("BOOKMARK", `{"metadata": {"resourceVersion": "9"}}`)},
		{site + "watch=true from=9", nil, event("ERROR", `{"code": 410}`)},
		{site + "watch= from=", nil, `{"metadata": {"resourceVersion": "20"}, "items": [` + nodeJSON(2, 2) + "," + nodeJSON(4, 20) + `]}`},
		{site + "watch=true from=20", nodes(2, 4), event("DELETED", nodeJSON(2, 21))},
		{own + "watch= from=", nil, nodeJSON(2, 21)},
		// yurthub may return this while the API server is unreachable.
		{noSite + "watch= from=", nil, `{"items": []}`},
		{own + "watch= from=", nil, nodeJSON(2, 21)},
		{noSite + "watch= from=", nil, `{"metadata": {"resourceVersion": "30"}, "items": [` + nodeJSON(2, 21) + `]}`},
		{noSite + "watch=true from=30", nodes(2), ""},
	} {
		request := <-requests
		var published Nodes
		if len(latest) > 0 {
			published = <-latest
		}
		responses <- step.response
		require.Equal(t, step.request, request)
		require.Equal(t, step.published, published, step.request)
	}
}
