// Package imageproxy sits between the kubelet and the container runtime's image service. It lets a pod with
// imagePullPolicy: Always start from the image that it last ran, while the node is offline.
//
// The image mirror cannot do that, because containerd does not tell a registry which pod asks. Any pod would get
// another pod's private image.
package imageproxy

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
)

// Socket is the kubelet's imageServiceEndpoint. The drop-in that sets it is in cluster-images/base, so that it is
// part of the release, and a rollback to a yurt-node without this proxy removes it.
const Socket = "/run/yurtadm/images.sock"

const maxRequestSize = 16 << 20 // the kubelet's limit for a CRI message

// Proxy is a gRPC server for the CRI image service. It forwards every call.
type Proxy struct {
	// Runtime has the containers, and ImageService the images. They are usually the same.
	Runtime, ImageService cri.Runtime
	History               *History
	// Offline reports whether no control plane is ready.
	Offline func() bool
	// ResolveTimeout returns how long a pull may take to start its download, while the node is offline.
	ResolveTimeout func() time.Duration
	// Prepare, if set, runs before each pull while the node is online, to rebuild the image's layers from deltas. Its
	// result is called after the pull.
	Prepare func(ctx context.Context, image string) (release func())
	Log     *slog.Logger

	mu    sync.Mutex
	pulls []*pull
}

// pull is a PullImage call in progress.
type pull struct {
	// repository is the last element of the image's repository.
	repository  string
	downloading atomic.Bool
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method, ok := strings.CutPrefix(r.URL.Path, cri.ImageServicePath)
	if !ok {
		http.NotFound(w, r) // A gRPC client reports this as Unimplemented.
		return
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestSize))
	switch {
	case err != nil:
		cri.Unavailable(err).Send(w)
	case method == "PullImage":
		p.pullImage(r.Context(), body).Send(w)
	default:
		p.forward(r.Context(), method, body).Send(w)
	}
}

func (p *Proxy) forward(ctx context.Context, method string, body []byte) cri.Result {
	result, err := p.ImageService.CallImageService(ctx, method, body)
	if err != nil {
		return cri.Unavailable(err)
	}
	return result
}

// pullImage always tries the pull, so a node that reaches a registry but no control plane gets a tag's new image.
func (p *Proxy) pullImage(ctx context.Context, body []byte) cri.Result {
	image := cri.ParsePullRequest(body)
	current, untrack := p.track(image.Name)
	defer untrack()
	// The pull must not outlive this call. The kubelet would take its image for a preloaded one, which any pod may use.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan cri.Result, 1)
	go func() {
		if p.Prepare != nil && !p.Offline() {
			defer p.Prepare(ctx, image.Name)()
		}
		done <- p.forward(ctx, "PullImage", body)
	}()

	// If packets are dropped silently, containerd needs minutes to fail.
	for timeout := time.After(p.ResolveTimeout()); ; timeout = time.After(time.Second) {
		select {
		case result := <-done:
			return p.finishPull(ctx, image, result)
		case <-timeout:
			// Offline is read first, so that a download that began before the node went offline is always seen.
			if !p.Offline() || current.downloading.Load() {
				continue
			}
			if result, ok := p.lastImage(ctx, image); ok {
				return result
			}
		}
	}
}

func (p *Proxy) finishPull(ctx context.Context, image cri.PodImage, result cri.Result) cri.Result {
	if id := result.PulledImage(); id != "" || p.isRefusal(result.ErrorText()) {
		if err := p.History.set(image, id); err != nil {
			p.Log.Error("cannot record the image of a pod, so it may not start while offline", "image", image.Name, "cause", err)
		}
	} else if last, ok := p.lastImage(ctx, image); ok {
		return last
	}
	return result
}

// isRefusal reports whether a pull's error is a registry's decision. CRI has no status code for that. While the node
// is offline, "not found" may be a registry's response for an image that only the image store has.
func (p *Proxy) isRefusal(message string) bool {
	has := func(text string) bool { return strings.Contains(message, text) }
	return has("401 Unauthorized") || has("403 Forbidden") || has("pull access denied") || has(": not found") && !p.Offline()
}

// lastImage returns a successful result if the node is offline, and still has the image that this pod last ran.
func (p *Proxy) lastImage(ctx context.Context, image cri.PodImage) (cri.Result, bool) {
	id := p.History.get(image)
	if id == "" || !p.Offline() {
		return cri.Result{}, false
	}
	// The kubelet records the pod's credentials as verified for the reference that a pull returns, and looks up such
	// records by image ID. No registry has verified them here, so the result must not be the ID.
	name, err := p.ImageService.RepoDigest(ctx, id)
	if err != nil || name == "" {
		return cri.Result{}, false
	}
	p.Log.Info("cannot pull while offline, so the pod uses the image that it last ran", "podUID", image.PodUID, "image", image.Name, "using", name)
	return cri.PullResult(name), true
}

func (p *Proxy) track(image string) (current *pull, untrack func()) {
	name, _, _ := strings.Cut(path.Base(image), "@")
	name, _, _ = strings.Cut(name, ":")
	current = &pull{repository: name}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pulls = append(p.pulls, current)
	return current, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pulls = slices.DeleteFunc(p.pulls, func(other *pull) bool { return other == current })
	}
}

// ObserveMirror wraps the image mirror. containerd resolves a name with HEAD, and then asks the mirror first for each
// download. So a GET shows that some registry has responded, and that the pull is worth waiting for.
func (p *Proxy) ObserveMirror(mirror http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			repository := path.Base(path.Dir(path.Dir(r.URL.Path))) // /v2/REPOSITORY/blobs/DIGEST
			p.mu.Lock()
			for _, current := range p.pulls {
				if current.repository == repository {
					current.downloading.Store(true)
				}
			}
			p.mu.Unlock()
		}
		mirror.ServeHTTP(w, r)
	})
}

// RecordExistingContainers adds the pods that started before this proxy did to the history. It returns when the
// runtime has responded, or ctx has ended.
func (p *Proxy) RecordExistingContainers(ctx context.Context) {
	for {
		if images, err := p.Runtime.ListContainerImages(ctx); err == nil {
			if err := p.History.addMissing(images); err != nil {
				p.Log.Error("cannot record the images of the pods, so some may not start while offline", "cause", err)
			}
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}
