// Package managementserver serves the management API on a control plane. It authenticates and authorizes each request
// with the API server, and then acts with the control plane's own credential.
package managementserver

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/tokens"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/users"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	maxParallelQueries  = 4
	maxParallelCommands = 32
)

// Options describe the control plane.
type Options struct {
	// Node is its node name, and Self the address at which its yurt-node serves this API.
	Node string
	Self nodeconfig.Endpoint
	// AdminKubeconfig is read for each request, because its certificate is renewed.
	AdminKubeconfig    string
	StoreDir, LockFile string
	// PeerTransport reaches the other control planes' image stores.
	PeerTransport http.RoundTripper
	// LinkIdentity is the client certificate with which it may use the nodes' links for remote access. CAFile verifies
	// the control planes at which those links end.
	LinkIdentity trust.Identity
	CAFile       string
	// ReserveReboot takes the maintenance lock in etcd, and checks that etcd keeps quorum while that node reboots.
	ReserveReboot func(ctx context.Context, node string, force bool) (release func(), err error)
	// BackUp takes a pre-upgrade backup, and returns its name.
	BackUp func(context.Context) (string, error)
	Log    *slog.Logger
}

type server struct {
	Options
	uploads *uploads
	// queries limits how many queries run at once, and commands how many commands.
	queries, commands *semaphore.Weighted
}

// NewHandler returns the API. It trusts nodeconfig.ClientCertificateHeader, so only yurt-node may reach it.
func NewHandler(options Options) http.Handler {
	s := &server{Options: options, uploads: newUploads(options.StoreDir), queries: semaphore.NewWeighted(maxParallelQueries), commands: semaphore.NewWeighted(maxParallelCommands)}
	mux := http.NewServeMux()
	route := func(method, path string, handle handler) {
		mux.HandleFunc(method+" "+nodeconfig.ManagementPath+path, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, handle) })
	}
	mux.HandleFunc("GET "+nodeconfig.ManagementPath+management.HealthPath, func(http.ResponseWriter, *http.Request) {})
	route(http.MethodGet, management.BlobsPath+"{digest}", s.readBlob)
	route(http.MethodPatch, management.BlobsPath+"{digest}", s.writeBlob)
	route(http.MethodPost, management.UploadsPath, s.startUpload)
	route(http.MethodGet, management.IndexPath, s.readIndex)
	route(http.MethodPut, management.IndexPath, s.writeIndex)
	route(http.MethodPost, management.BackupsPath, s.backUp)
	route(http.MethodGet, management.QueriesPath+"{query}", s.answerQuery)
	route(http.MethodPost, management.AuthorizePath, s.authorizeCommand)
	route(http.MethodPost, management.CommandsPath, s.runCommand)
	route(http.MethodGet, management.NodesPath+"{node}"+remote.HostPath, s.describeHost)
	route(http.MethodPost, management.NodesPath+"{node}"+remote.SessionPath, s.serveNodeSession)
	route(http.MethodPost, management.DiagnosticsPath, s.collectDiagnostics)
	return mux
}

// Serve serves the API on a Unix socket until ctx is cancelled.
func Serve(ctx context.Context, socket string, options Options) error {
	if err := os.MkdirAll(filepath.Dir(socket), 0o755); err != nil {
		return err
	}
	// The socket gets its name only when it has its mode.
	private, err := os.MkdirTemp(filepath.Dir(socket), "management")
	if err != nil {
		return err
	}
	unnamed := filepath.Join(private, "socket")
	listener, err := net.Listen("unix", unnamed)
	if err == nil {
		defer listener.Close()
		if err = os.Chmod(unnamed, 0o600); err == nil {
			err = os.Rename(unnamed, socket)
		}
	}
	if err := errors.Join(err, os.RemoveAll(private)); err != nil {
		return err
	}
	httpServer := &http.Server{Handler: NewHandler(options), ReadHeaderTimeout: time.Minute, ErrorLog: slog.NewLogLogger(options.Log.Handler(), slog.LevelWarn)}
	defer context.AfterFunc(ctx, func() { httpServer.Close() })()
	if err := httpServer.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// handler serves an authenticated request. It returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request, *caller) error

func (s *server) serve(w http.ResponseWriter, r *http.Request, handle handler) {
	c, err := s.authenticate(r)
	if err == nil {
		if err = handle(w, r, c); err != nil && r.Context().Err() == nil {
			s.Log.Info("a request has failed", "user", c.user.Username, "method", r.Method, "path", r.URL.Path, "cause", failure.FirstLine(err))
		}
	}
	if err != nil {
		writeJSON(w, statusCode(err), management.Error{Message: err.Error()})
	}
}

func statusCode(err error) int {
	if known, isKnown := errors.AsType[*management.Error](err); isKnown {
		return known.Code
	}
	if _, isDenied := errors.AsType[*access.DeniedError](err); isDenied {
		return http.StatusForbidden
	}
	// The client then tries again, or tries another control plane.
	if _, isNetwork := errors.AsType[*url.Error](err); isNetwork {
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // The client has gone.
}

// respond writes a handler's result, unless it has failed.
func respond[T any](w http.ResponseWriter, value T, err error) error {
	if err == nil {
		writeJSON(w, http.StatusOK, value)
	}
	return err
}

// readJSON rejects unknown fields, so that no option of a newer yurtadm is ignored.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (value T, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, management.MaxRequestBytes))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return value, management.Errorf(http.StatusRequestEntityTooLarge, "the request is larger than the limit of %s", ui.Bytes(management.MaxRequestBytes))
	} else if err != nil {
		return value, management.Errorf(http.StatusBadRequest, "the request is invalid: %v\nif your yurtadm is newer than the cluster's image, omit its new options", err)
	}
	return value, nil
}

func (s *server) backUp(w http.ResponseWriter, r *http.Request, c *caller) error {
	if err := c.Require(r.Context(), access.TakeBackup, "take a backup"); err != nil {
		return err
	}
	name, err := s.BackUp(r.Context())
	return respond(w, management.Backup{Name: name, Node: s.Node}, err)
}

func (s *server) answerQuery(w http.ResponseWriter, r *http.Request, c *caller) error {
	ctx := r.Context()
	if err := c.Require(ctx, access.ReadState, "read the cluster's state"); err != nil {
		return err
	}
	if err := s.queries.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.queries.Release(1)
	cluster, err := s.openAsAdmin(ctx, c)
	if err != nil {
		return err
	}
	switch query := management.Query(r.PathValue("query")); query {
	case management.StatusQuery:
		return answer(ctx, w, cluster, status.Check)
	case management.PoolsQuery:
		return answer(ctx, w, cluster, status.Pools)
	case management.ImagesQuery:
		return answer(ctx, w, cluster, imagestore.List)
	case management.TokensQuery:
		return answer(ctx, w, cluster, tokens.List)
	case management.UsersQuery:
		return answer(ctx, w, cluster, users.List)
	default:
		return management.Errorf(http.StatusNotFound, "the control plane does not know the query %q", query)
	}
}

func answer[T any](ctx context.Context, w http.ResponseWriter, cluster *session.Session, query func(context.Context, *session.Session) (T, error)) error {
	result, err := query(ctx, cluster)
	return respond(w, result, cluster.Close(err))
}
