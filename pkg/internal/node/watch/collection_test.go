package watch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

// reply is one API response. Without a code, the request fails with err. With a code, reading the body ends with err.
type reply struct {
	code int
	body string
	err  error
}

func ok(documents ...string) reply {
	return reply{code: http.StatusOK, body: strings.Join(documents, "\n")}
}

func status(code int, message string) string {
	return fmt.Sprintf(`{"kind": "Status", "code": %d, "message": %q}`, code, message)
}

func object(name, version, value string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q, "resourceVersion": %q}, "data": {"value": %q}}`, name, version, value)
}

func page(version, next string, items ...string) reply {
	return ok(fmt.Sprintf(`{"metadata": {"resourceVersion": %q, "continue": %q}, "items": [%s]}`, version, next, strings.Join(items, ",")))
}

func event(kind, object string) string {
	return fmt.Sprintf(`{"type": %q, "object": %s}`, kind, object)
}

// api returns its replies in order, and cancels the client's context at the request after the last.
type api struct {
	replies  []reply
	stop     context.CancelFunc
	requests []*url.URL
	log      strings.Builder
}

// stall is a reply that never comes.
func stall() reply { return reply{} }

func (a *api) RoundTrip(r *http.Request) (*http.Response, error) {
	if a.requests = append(a.requests, r.URL); len(a.requests) > len(a.replies) {
		a.stop()
		return nil, context.Canceled
	}
	next := a.replies[len(a.requests)-1]
	if next == stall() {
		<-r.Context().Done()
		return nil, r.Context().Err()
	} else if next.code == 0 {
		return nil, next.err
	}
	var body io.Reader = strings.NewReader(next.body)
	if next.err != nil {
		body = io.MultiReader(body, iotest.ErrReader(next.err))
	}
	return &http.Response{StatusCode: next.code, Status: http.StatusText(next.code), Body: io.NopCloser(body)}, nil
}

// requestLog describes the requests, such as "list, list next, watch 7".
func (a *api) requestLog() string {
	var all []string
	for _, request := range a.requests {
		if query := request.Query(); query.Has("watch") {
			all = append(all, "watch "+query.Get("resourceVersion"))
		} else {
			all = append(all, strings.TrimSpace("list "+query.Get("continue")))
		}
	}
	return strings.Join(all, ", ")
}

// serve runs a client against replies. Pauses and timeouts take no real time.
func serve(t *testing.T, replies []reply, use func(context.Context, watch.Client)) *api {
	a := &api{replies: replies}
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		a.stop = stop
		use(ctx, watch.Client{URL: "https://127.0.0.1:7445", Transport: a, Log: slog.New(slog.NewTextHandler(&a.log, nil))})
	})
	return a
}

type values = map[string]string

// runCollection returns each state that a collection reported.
func runCollection(t *testing.T, replies ...reply) (a *api, states []values) {
	a = serve(t, replies, func(ctx context.Context, client watch.Client) {
		watch.Collection[watch.ConfigMap, string]{
			Client: client, Path: "/api/v1/configmaps", Selector: url.Values{"labelSelector": {"site=north"}},
			Transform: func(c watch.ConfigMap) string { return c.Data["value"] },
			OnChange:  func(all values) { states = append(states, maps.Clone(all)) },
		}.Run(ctx)
	})
	return a, states
}

func TestReportsTheCompleteListAndThenEachChange(t *testing.T) {
	a, states := runCollection(t,
		page("5", "next", object("a", "1", "one")), page("5", "", object("b", "2", "two")),
		ok(
			event("MODIFIED", object("a", "6", "one")), // in a field that is not kept
			event("MODIFIED", object("a", "7", "new")),
			event("ADDED", object("c", "8", "")),
			event("DELETED", object("b", "9", "two")),
			event("BOOKMARK", object("", "12", "")),
		))
	require.Equal(t, []values{{"a": "one", "b": "two"}, {"a": "new", "b": "two"}, {"a": "new", "b": "two", "c": ""}, {"a": "new", "c": ""}}, states)
	require.Equal(t, "list, list next, watch 5, watch 12", a.requestLog())
	for _, request := range a.requests {
		require.Equal(t, "site=north", request.Query().Get("labelSelector"))
	}
	require.Empty(t, a.log.String())
}

func TestBrokenWatchResumesFromItsLastEventWithoutAList(t *testing.T) {
	added := event("ADDED", object("a", "6", "one"))
	a, states := runCollection(t, page("5", ""),
		reply{http.StatusOK, added + added[:20], errors.New("connection reset")},
		reply{err: errors.New("connection refused")},
		stall(),
		reply{code: http.StatusTooManyRequests, body: status(429, "slow down")},
		ok(event("ERROR", status(500, "etcd has no leader"))))
	require.Equal(t, []values{{}, {"a": "one"}}, states)
	require.Equal(t, "list, watch 5, watch 6, watch 6, watch 6, watch 6, watch 6", a.requestLog())
	for _, cause := range []string{"connection reset", "connection refused", "deadline exceeded", "slow down", "etcd has no leader"} {
		require.Contains(t, a.log.String(), cause)
	}
}

func TestExpiredResourceVersionCausesARelist(t *testing.T) {
	for name, expired := range map[string]reply{
		"as an event":           ok(event("ERROR", status(410, "too old resource version"))),
		"as a response":         {code: http.StatusGone, body: status(410, "too old resource version")},
		"from a proxy, as text": {code: http.StatusGone, body: "gone"},
		"after a restore":       {code: http.StatusGatewayTimeout, body: status(504, "Too large resource version")},
	} {
		a, states := runCollection(t, page("5", "", object("a", "1", "one")), expired, page("3", "", object("b", "2", "two")))
		require.Equal(t, []values{{"a": "one"}, {"b": "two"}}, states, name)
		require.Equal(t, "list, watch 5, list, watch 3", a.requestLog(), name)
		require.Empty(t, a.log.String(), name)
	}
}

func TestAListThatFailsHalfWayIsNeverReported(t *testing.T) {
	for cause, failure := range map[string]reply{
		"the continue token has expired": {code: http.StatusGone, body: status(410, "the continue token has expired")},
		"the request took too long":      {code: http.StatusGatewayTimeout, body: status(504, "the request took too long")},
		"no route to the API":            {code: http.StatusBadGateway, body: `{"error": "no route to the API"}`},
		"unexpected EOF":                 ok(`{"items": [`),
		"deadline exceeded":              stall(),
	} {
		a, states := runCollection(t, page("5", "next", object("a", "1", "one")), failure, page("6", "", object("b", "2", "two")))
		require.Equal(t, []values{{"b": "two"}}, states, cause)
		require.Equal(t, "list, list next, list, watch 6", a.requestLog(), cause)
		require.Contains(t, a.log.String(), cause)
	}
}

func TestAListThatOutlastsACompactionContinuesAndIsWatchedFromItsFirstPage(t *testing.T) {
	compacted := reply{code: http.StatusGone, body: `{"code": 410, "message": "too old", "metadata": {"continue": "latest"}}`}
	a, states := runCollection(t, page("5", "next", object("a", "1", "one")), compacted, page("9", "", object("b", "8", "two")),
		ok(event("DELETED", object("a", "7", "one")), event("ADDED", object("b", "8", "two"))))
	require.Equal(t, []values{{"a": "one", "b": "two"}, {"b": "two"}}, states)
	require.Equal(t, "list, list next, list latest, watch 5, watch 8", a.requestLog())
	require.Empty(t, a.log.String())
}

func TestAFailureThatRepeatsIsLoggedOnce(t *testing.T) {
	down := reply{err: errors.New("connection refused")}
	a, _ := runCollection(t, down, down, down, page("5", ""), ok(), down, down)
	require.Equal(t, 2, strings.Count(a.log.String(), "connection refused"), "once for each outage")
}

func TestAConfigMapIsAppliedWhileItExists(t *testing.T) {
	var applied []string
	a := serve(t, []reply{page("1", ""), ok(
		event("ADDED", object("nodes", "2", "bad")), event("MODIFIED", object("nodes", "3", "good")), event("DELETED", object("nodes", "4", "good")),
	)}, func(ctx context.Context, client watch.Client) {
		client.WatchConfigMap(ctx, "nodes", func(c watch.ConfigMap) error {
			if applied = append(applied, c.Data["value"]); c.Data["value"] == "bad" {
				return errors.New("its format is unknown")
			}
			return nil
		})
	})
	require.Equal(t, []string{"bad", "good"}, applied)
	require.Regexp(t, "ConfigMap nodes.*its format is unknown", a.log.String())
	require.Equal(t, "/api/v1/namespaces/kube-system/configmaps", a.requests[1].Path)
	require.Equal(t, "metadata.name=nodes", a.requests[1].Query().Get("fieldSelector"))
}

func TestSecretDataIsDecoded(t *testing.T) {
	var got []byte
	a := serve(t, []reply{page("1", "", object("record", "1", "AP8="))}, func(ctx context.Context, client watch.Client) {
		client.WatchSecret(ctx, "record", func(s watch.Secret) error { got = s.Data["value"]; return nil })
	})
	require.Equal(t, []byte{0, 0xff}, got)
	require.Equal(t, "/api/v1/namespaces/kube-system/secrets", a.requests[0].Path)
}

func TestGetReturnsTheObjectOrTheAPIsReason(t *testing.T) {
	var found watch.ConfigMap
	var first, second error
	serve(t, []reply{ok(object("a", "1", "one")), {code: http.StatusForbidden, body: status(403, "the node was removed")}}, func(ctx context.Context, client watch.Client) {
		found, first = watch.Get[watch.ConfigMap](ctx, client, "/a")
		_, second = watch.Get[watch.ConfigMap](ctx, client, "/a")
	})
	require.NoError(t, first)
	require.Equal(t, values{"value": "one"}, found.Data)
	require.EqualError(t, second, "Forbidden: the node was removed")
}
