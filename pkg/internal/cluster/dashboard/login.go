package dashboard

import (
	"crypto/rand"
	"crypto/subtle"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
)

const (
	maxRequestBytes       = 64 << 10
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// rejectCrossSite refuses the requests of other websites. One whose name resolves to loopback has the right Origin, but the wrong
// Host. Any port is accepted, because ssh -L may change it.
func rejectCrossSite(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-cache")
		switch origin := r.Header.Get("Origin"); {
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "The Host header is not a loopback address. Open the address that yurtadm dashboard has printed.", http.StatusForbidden)
		case origin != "http://"+r.Host && (origin != "" || r.Method == http.MethodPost):
			http.Error(w, "The Origin header is not that of the dashboard.", http.StatusForbidden)
		default:
			r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
			next.ServeHTTP(w, r)
		}
	})
}

// logins exchanges one-time tokens for the key that a browser sends with each request. The key is not a cookie, because
// a browser sends those to every port of a host, and so to other users' servers on this machine.
type logins struct {
	browserKey string
	// announce is called with each token after the first.
	announce func(token string)

	mu    sync.Mutex
	token string
}

func newLogins(announce func(token string)) *logins {
	return &logins{browserKey: rand.Text(), token: rand.Text(), announce: announce}
}

func hasBearer(r *http.Request, secret string) bool {
	given, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	return isBearer && subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

func (l *logins) logIn(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !hasBearer(r, l.token) {
		http.Error(w, "The token is wrong, or was used before.", http.StatusUnauthorized)
		return
	}
	l.token = rand.Text()
	l.announce(l.token)
	_, _ = io.WriteString(w, l.browserKey)
}

func (l *logins) require(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if !hasBearer(r, l.browserKey) {
			http.Error(w, "This browser has not logged in.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
