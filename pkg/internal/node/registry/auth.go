package registry

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

// Authenticator accepts requests with a client certificate that TLS verified, or with a bootstrap token.
type Authenticator struct {
	// API is the URL of the Kubernetes API. Transport must be allowed to create TokenReviews there.
	API       string
	Transport http.RoundTripper
	// CheckRevoked returns an error for a revoked certificate.
	CheckRevoked func(*x509.Certificate) error
	Log          *slog.Logger
}

func (a *Authenticator) wrap(next http.Handler) http.Handler {
	bootstrapToken := regexp.MustCompile(`^Bearer ([a-z0-9]{6}\.[a-z0-9]{16})$`)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if peer := trust.PeerCertificate(r); peer != nil {
			if err := a.CheckRevoked(peer); err != nil {
				writeError(w, http.StatusForbidden, "DENIED", err.Error())
				return
			}
			next.ServeHTTP(w, r)
			return
		}
		match := bootstrapToken.FindStringSubmatch(r.Header.Get("Authorization"))
		if match == nil {
			writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", "a client certificate of this cluster or a bootstrap token is required")
			return
		}
		switch valid, err := a.reviewToken(r.Context(), match[1]); {
		case err != nil:
			a.Log.Warn("cannot validate a bootstrap token", "cause", err)
			writeError(w, http.StatusServiceUnavailable, "UNAVAILABLE", "this control plane cannot validate tokens now: see the log of yurt-node there")
		case !valid:
			writeError(w, http.StatusUnauthorized, "UNAUTHORIZED", "the bootstrap token has expired or is unknown: create a new one")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// tokenReview has the fields of authentication.k8s.io/v1 that are needed here. The Kubernetes types and
// client would make this program several times larger.
type tokenReview struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Token string `json:"token"`
	} `json:"spec"`
	Status struct {
		Authenticated bool `json:"authenticated"`
		User          struct {
			Username string   `json:"username"`
			Groups   []string `json:"groups"`
		} `json:"user"`
	} `json:"status,omitzero"`
}

// reviewToken caches nothing, so that a token stops working as soon as it expires or is deleted.
func (a *Authenticator) reviewToken(ctx context.Context, token string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	review := tokenReview{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"}
	review.Spec.Token = token
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, a.API+"/apis/authentication.k8s.io/v1/tokenreviews", bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	req.Header.Set("Content-Type", "application/json")
	// A TokenReview stores nothing. This header lets net/http retry it if a reused connection was closed.
	req.Header["Idempotency-Key"] = nil
	resp, err := a.Transport.RoundTrip(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return false, fmt.Errorf("create a TokenReview: the API server returned %s", resp.Status)
	}
	if err := json.NewDecoder(resp.Body).Decode(&review); err != nil {
		return false, fmt.Errorf("decode the TokenReview response: %w", err)
	}
	user := review.Status.User
	return review.Status.Authenticated &&
		strings.HasPrefix(user.Username, "system:bootstrap:") &&
		slices.Contains(user.Groups, "system:bootstrappers"), nil
}
