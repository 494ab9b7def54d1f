package view

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// KubeletPath is the prefix of the paths at which an edge node's kubelet reaches the API.
const KubeletPath = "/kubelet"

// KubeletProxy forwards every request to yurthub, unchanged. Its clients act as the node, so only root may reach it.
func KubeletProxy(hub Upstream) http.Handler {
	return &httputil.ReverseProxy{
		Transport:     hub.Transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // The kubelet reports an interrupted watch.
		Rewrite:       func(p *httputil.ProxyRequest) { p.SetURL(&url.URL{Scheme: hub.Scheme, Host: hub.Host}) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			WriteStatus(w, http.StatusServiceUnavailable, "ServiceUnavailable", "yurt-node cannot reach yurthub: "+err.Error())
		},
	}
}
