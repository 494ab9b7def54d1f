// Package dashboard serves a web page that shows a cluster's pools, nodes and rollouts, and changes rollouts.
//
// The browser loads an empty page, and app.js fills it with HTML that this package renders from a snapshot of the cluster.
package dashboard

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// versionHeader has the version of the snapshot that a response shows. A request with it waits for a later snapshot.
const versionHeader = "Snapshot-Version"

//go:embed static templates
var files embed.FS

// Options configure the dashboard.
type Options struct {
	// ReadOnly hides and refuses the actions.
	ReadOnly bool
}

// Listen refuses an address that another machine could reach, because the dashboard has no TLS.
func Listen(address string) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, errors.New("this is not HOST:PORT, as in 127.0.0.1:8001")
	}
	if !isLoopback(host) {
		return nil, errors.New("the dashboard acts with your credentials, so it listens only on loopback\n" +
			"use 127.0.0.1, and reach it from another machine with ssh -L")
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w\nchoose another port", err)
	}
	return listener, nil
}

// Serve prints the address to open, and serves the dashboard until ctx is cancelled.
func Serve(ctx context.Context, listener net.Listener, cluster *session.Session, options Options) error {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()

	address := func(token string) string { return "http://" + listener.Addr().String() + "/#token=" + token }
	s := &server{ctx: ctx, cluster: cluster, monitor: newMonitor(cluster, options)}
	s.logins = newLogins(func(next string) {
		cluster.Out.PrintSecret("A browser has logged in. For another one, open " + address(next))
	})
	cluster.Out.PrintSecret("Open " + address(s.logins.token))

	web := &http.Server{Handler: s.routes(), ReadHeaderTimeout: time.Minute, BaseContext: func(net.Listener) context.Context { return ctx }}
	running.Go(func() { s.monitor.run(ctx) })
	running.Go(func() { s.monitor.runStatusChecks(ctx) })
	running.Go(func() {
		<-ctx.Done()
		// An interrupted action still has to record its result.
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
		defer cancel()
		_ = web.Shutdown(grace)
	})
	if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

type server struct {
	// ctx ends with the command. Closing a tab does not interrupt an action.
	ctx     context.Context
	cluster *session.Session
	monitor *monitor
	logins  *logins
	// actionMu is held while an action runs.
	actionMu sync.Mutex
}

func (s *server) routes() http.Handler {
	views := http.NewServeMux()
	public := http.NewServeMux()
	for path, build := range map[string]pageBuilder{"/{$}": newFleetPage, "/rollouts": newRolloutsPage, "/pools/{name}": newPoolPage, "/nodes/{name}": newNodePage} {
		public.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "static/page.html") })
		views.HandleFunc("GET /view"+path, s.view(build))
	}
	views.HandleFunc("GET /view/pools/{name}/details", s.view(s.readPoolDetails))
	views.HandleFunc("GET /view/nodes/{name}/details", s.view(s.readNodeDetails))
	views.HandleFunc("GET /view/nodes/{name}/journal", s.view(s.readJournal))
	views.HandleFunc("GET /view/history", s.view(s.readHistory))

	public.Handle("GET /static/{file}", http.FileServerFS(files))
	public.HandleFunc("POST /login", s.logins.logIn)
	public.Handle("GET /view/", s.logins.require(views))
	public.Handle("POST /actions", s.logins.require(http.HandlerFunc(s.act)))
	return rejectCrossSite(public)
}

// pageBuilder returns the page for a request. The snapshot's Status is never nil.
type pageBuilder func(*http.Request, *snapshot) page

func (s *server) view(build pageBuilder) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		shown, _ := strconv.ParseInt(r.Header.Get(versionHeader), 10, 64) // The first request has none.
		current := s.monitor.await(r.Context(), shown)
		if current == nil {
			http.Error(w, "The dashboard is stopping.", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set(versionHeader, strconv.FormatInt(current.version, 10))
		if current.Status == nil {
			render(w, messagePage{"The cluster cannot be read", current.Err.Error()})
			return
		}
		render(w, build(r, current))
	}
}
