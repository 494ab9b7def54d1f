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

// Guard admits callers with a client certificate that TLS verified, or with a bootstrap token.
type Guard struct {
	// API is the URL of the Kubernetes API, and Transport may create TokenReviews there.
	API       string
	Transport http.RoundTripper
	// Check returns an error for a certificate that no longer counts.
	Check func(*x509.Certificate) error
	Log   *slog.Logger
}

func (g *Guard) wrap(next http.Handler) http.Handler {
	bootstrapToken := regexp.MustCompile(`^Bearer ([a-z0-9]{6}\.[a-z0-9]{16})$`)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if peer := trust.Peer(r); peer != nil {
			if err := g.Check(peer); err != nil {
				refuse(w, http.StatusForbidden, "DENIED", err.Error())
				return
			}
			next.ServeHTTP(w, r)
			return
		}
		match := bootstrapToken.FindStringSubmatch(r.Header.Get("Authorization"))
		if match == nil {
			refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "show a client certificate of this cluster, or a bootstrap token")
			return
		}
		switch valid, err := g.review(r.Context(), match[1]); {
		case err != nil:
			g.Log.Warn("cannot check a bootstrap token", "cause", err)
			refuse(w, http.StatusServiceUnavailable, "UNAVAILABLE", "this control plane cannot check tokens now: see the log of yurt-node there")
		case !valid:
			refuse(w, http.StatusUnauthorized, "UNAUTHORIZED", "the bootstrap token has expired or is unknown: create a new one")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// tokenReview is the part of authentication.k8s.io/v1 that matters here. Kubernetes' own types and
// client would make this program several times its size.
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

// review asks each time, so that a token stops working as soon as it expires or is deleted.
func (g *Guard) review(ctx context.Context, token string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	review := tokenReview{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"}
	review.Spec.Token = token
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, g.API+"/apis/authentication.k8s.io/v1/tokenreviews", bytes.NewReader(body))
	if err != nil {
		return false, err
	}
	req.Header.Set("Content-Type", "application/json")
	// A review stores nothing. This lets net/http repeat it when a kept connection turns out closed.
	req.Header["Idempotency-Key"] = nil
	resp, err := g.Transport.RoundTrip(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusCreated {
		return false, fmt.Errorf("the API answered a TokenReview with %s", resp.Status)
	}
	if err := json.NewDecoder(resp.Body).Decode(&review); err != nil {
		return false, fmt.Errorf("read a TokenReview: %w", err)
	}
	user := review.Status.User
	return review.Status.Authenticated &&
		strings.HasPrefix(user.Username, "system:bootstrap:") &&
		slices.Contains(user.Groups, "system:bootstrappers"), nil
}
