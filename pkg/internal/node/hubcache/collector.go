package hubcache

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	passInterval = 30 * time.Second
	// maxRetryPasses limits the delay between two requests for one object to six hours.
	maxRetryPasses = 720
)

// Collector keeps yurthub's disk cache small and complete while yurthub runs. It removes a file only if two passes in
// a row found it unused and unchanged. It compares no timestamp with the clock, so a wrong clock has no effect.
type Collector struct {
	Dir string
	// PodsDir is the kubelet's directory with an entry for each pod's UID.
	PodsDir string
	Node    string
	// Hub is yurthub, and API reaches the API servers without it.
	Hub, API Server
	// Online reports whether a control plane is ready.
	Online func() bool
	Log    *slog.Logger

	unused map[string]fs.FileInfo
	// pending counts the passes in a row in which an object needed a request.
	pending map[object]int
}

// Server is an API server or a proxy for one.
type Server struct {
	URL       string
	Transport http.RoundTripper
}

// Run collects until ctx ends. It does nothing on a host without a cache.
func (c *Collector) Run(ctx context.Context) {
	var lastLogged string
	for ticks := time.Tick(passInterval); ; {
		switch err := c.pass(ctx); {
		case err == nil:
			lastLogged = ""
		case err.Error() != lastLogged:
			lastLogged = err.Error()
			c.Log.Error("cannot clean up yurthub's cache", "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

func (c *Collector) pass(ctx context.Context) error {
	refs, err := readReferences(c.Dir)
	hasAllPods := err == nil
	if hasAllPods && c.Online() {
		c.reconcileWithAPI(ctx, refs)
	}
	unused := map[string]fs.FileInfo{}
	defer func() { c.unused = unused }()
	return walk(c.Dir, func(path string, entry fs.DirEntry) error {
		parts := strings.Split(strings.TrimPrefix(path, c.Dir+"/"), "/") // CLIENT/RESOURCE/[NAMESPACE/]NAME
		// The directory of a resource must stay even if it is empty: it records that the list was empty.
		if len(parts) < 3 || parts[0] == internalDir || strings.Contains("/"+strings.Join(parts, "/"), "/"+backupPrefix) {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		o := object{resource: parts[1], namespace: strings.Join(parts[2:len(parts)-1], "/"), name: entry.Name()}
		switch {
		case entry.IsDir():
			// An empty directory may record an empty list. Only the kubelet is known not to list a single namespace.
			if parts[0] != kubeletDir || !isEmptyDir(path) {
				return nil
			}
		case info.Size() == 0: // A write failed, for example on a full disk.
		case strings.HasPrefix(o.resource, "events."): // Nothing reads them, and yurthub never sends them to the API.
		case parts[0] != kubeletDir || !hasAllPods || !refs.isUnused(c.Dir, o):
			return nil
		}
		if before := c.unused[path]; before == nil || !os.SameFile(before, info) || !before.ModTime().Equal(info.ModTime()) {
			unused[path] = info
			return nil
		}
		// While yurthub replaces a file, it keeps the old one under backupPrefix.
		if backup := filepath.Join(filepath.Dir(path), backupPrefix+entry.Name()); info.Size() == 0 && !entry.IsDir() && exists(backup) {
			return os.Rename(backup, path)
		}
		return os.Remove(path)
	})
}

func isEmptyDir(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && len(entries) == 0
}

// reconcileWithAPI sends requests only for objects that look wrong, and less often the longer they do.
func (c *Collector) reconcileWithAPI(ctx context.Context, refs references) {
	pending := map[object]int{}
	isDue := func(o object) bool {
		n := c.pending[o] + 1
		pending[o] = n
		// Passes 1, 2, 4, 8 and so on, and then every maxRetryPasses.
		return n%maxRetryPasses == 0 || n < maxRetryPasses && n&(n-1) == 0
	}
	// When the kubelet asks for a Secret or ConfigMap that does not exist, such as an optional one, yurthub drops all
	// others of that namespace. It caches an object again when a client named kubelet reads it.
	for o := range refs.required {
		if !exists(o.path(c.Dir)) && isDue(o) {
			c.Hub.get(ctx, collectionPath(o)+"/"+url.PathEscape(o.name), kubeletDir, &struct{}{})
		}
	}
	// A response that arrives after a pod's deletion puts the pod back into the cache, and an offline boot would start it.
	for o, uid := range refs.pods {
		if exists(filepath.Join(c.PodsDir, uid)) || !isDue(o) || pending[o] == 1 {
			continue
		}
		var list struct {
			Kind  string     `json:"kind"`
			Items []struct{} `json:"items"`
		}
		before, err := os.Stat(o.path(c.Dir))
		query := url.Values{"fieldSelector": {"spec.nodeName=" + c.Node + ",metadata.name=" + o.name}}
		if err != nil || !c.API.get(ctx, collectionPath(o)+"?"+query.Encode(), "yurt-node", &list) || list.Kind != "PodList" || len(list.Items) > 0 {
			continue
		}
		// A new pod may have taken the name during the request.
		if now, err := os.Stat(o.path(c.Dir)); err == nil && now.ModTime().Equal(before.ModTime()) && os.Remove(o.path(c.Dir)) == nil {
			c.Log.Info("removed a deleted pod from yurthub's cache", "pod", o.namespace+"/"+o.name)
		}
	}
	c.pending = pending
}

func collectionPath(o object) string {
	return "/api/v1/namespaces/" + url.PathEscape(o.namespace) + "/" + strings.TrimSuffix(o.resource, ".v1.core")
}

// get reports whether it has decoded a successful response. The next pass deals with a failure.
func (s Server) get(ctx context.Context, path, userAgent string, into any) bool {
	ctx, cancel := context.WithTimeout(ctx, passInterval)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL+path, nil)
	if err != nil {
		return false
	}
	request.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {userAgent}}
	response, err := s.Transport.RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	// yurthub caches only a response that was read to its end.
	body, err := io.ReadAll(response.Body)
	return errors.Join(err, json.Unmarshal(body, into)) == nil && response.StatusCode == http.StatusOK
}
