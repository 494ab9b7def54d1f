package registry

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// NextHostHeader in a request is the URL of the registry API that the client would try after the mirror, or
// UpstreamRegistry. If the image store does not have an image, the mirror redirects there. It must not answer 404: among
// the errors of several hosts, containerd prefers a 404 to a TLS, DNS or login error, and would report only "not found".
const NextHostHeader = "Yurtadm-Next-Host"

// UpstreamRegistry is the value of NextHostHeader for the registry that the image's name starts with.
const UpstreamRegistry = "registry"

// redirectToNextRegistry reports whether it has answered the request. It redirects only the requests that containerd
// makes to resolve a name.
func redirectToNextRegistry(w http.ResponseWriter, r *http.Request, ref Ref) bool {
	// In "ns", containerd passes the registry that the image's name starts with.
	next, namespace := r.Header.Get(NextHostHeader), r.URL.Query().Get("ns")
	if next == "" || namespace == "" || ref.Kind == Blob && r.Method != http.MethodHead {
		return false
	}
	upstream := &url.URL{Scheme: "https", Host: namespace, Path: "/v2"}
	if namespace == "docker.io" {
		upstream.Host = "registry-1.docker.io"
	}
	target, err := url.Parse(next)
	if next == UpstreamRegistry {
		// containerd has other defaults for a registry on the host itself.
		if ip, _ := netip.ParseAddr(upstream.Hostname()); ip.IsLoopback() || upstream.Hostname() == "localhost" {
			return false
		}
		target = upstream
	} else if err != nil {
		return false
	}
	target.Path = strings.TrimSuffix(target.Path, "/") + strings.TrimPrefix(r.URL.Path, "/v2")
	if target.Host != upstream.Host {
		target.RawQuery = url.Values{"ns": {namespace}}.Encode()
	}
	http.Redirect(w, r, target.String(), http.StatusTemporaryRedirect)
	return true
}
