package managementserver

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// adminGroup is the group that kubeadm binds to cluster-admin. Unlike system:masters, it does not bypass the webhook
// that denies removed users.
const adminGroup = "kubeadm:cluster-admins"

// caller is an authenticated user.
type caller struct {
	access.Reviewer
	user authenticationv1.UserInfo
	// admin is the control plane's own credential.
	admin *rest.Config
}

func unauthorized(cause string) error {
	return management.Errorf(http.StatusUnauthorized, "%s\nask an administrator for a new kubeconfig from yurtadm user add", cause)
}

// authenticate leaves the decision on a token to the API server, so that every kind of token works, and nothing is cached.
func (s *server) authenticate(r *http.Request) (*caller, error) {
	admin, err := clientcmd.BuildConfigFromFlags("", s.AdminKubeconfig)
	if err != nil {
		s.Log.Error("cannot read the admin kubeconfig", "file", s.AdminKubeconfig) // The cause could contain the key.
		return nil, management.Errorf(http.StatusServiceUnavailable, "control plane %s cannot read its credential", s.Node)
	}
	admin.QPS, admin.UserAgent = -1, maintenance.Name
	asCaller, err := callerConfig(r, admin)
	if err != nil {
		return nil, err
	}
	reviews, reviewsErr := authenticationclient.NewForConfig(asCaller)
	reviewer, err := access.NewReviewer(asCaller)
	if err := cmp.Or(reviewsErr, err); err != nil {
		return nil, err
	}
	review, err := reviews.SelfSubjectReviews().Create(r.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) {
		return nil, unauthorized("the API server rejects your credential: it has expired, or its user was removed")
	} else if err != nil {
		return nil, management.Errorf(http.StatusServiceUnavailable, "control plane %s cannot check your credential: %v", s.Node, err)
	}
	return &caller{reviewer, review.Status.UserInfo, admin}, nil
}

// callerConfig returns a configuration with which the API server sees the caller.
func callerConfig(r *http.Request, admin *rest.Config) (*rest.Config, error) {
	if r.Header.Get(authenticationv1.ImpersonateUserHeader) != "" {
		return nil, management.Errorf(http.StatusBadRequest, "the management API does not support impersonation\nuse a kubeconfig without the field \"as\"")
	}
	config := rest.AnonymousClientConfig(admin)
	token, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch encoded := r.Header.Get(nodeconfig.ClientCertificateHeader); {
	case encoded != "":
		der, _ := base64.StdEncoding.DecodeString(encoded) // Parsing then fails.
		certificate, err := x509.ParseCertificate(der)
		// An empty name would turn the impersonation off.
		if err != nil || strings.TrimSpace(certificate.Subject.CommonName) == "" {
			return nil, unauthorized("the client certificate has no user name")
		}
		config = rest.CopyConfig(admin)
		config.Impersonate = rest.ImpersonationConfig{UserName: certificate.Subject.CommonName, Groups: certificate.Subject.Organization}
	case hasToken && token != "":
		config.BearerToken = token
	default:
		return nil, unauthorized("a token or a client certificate of this cluster is required")
	}
	config.Timeout = 30 * time.Second
	return config, nil
}

// openAsAdmin returns a session for reading.
func (s *server) openAsAdmin(ctx context.Context, c *caller) (*session.Session, error) {
	return s.open(ctx, c, c.admin, io.Discard)
}

// openForCommand returns a session with an administrator's permissions under the caller's name, which the audit log and
// the history then show.
func (s *server) openForCommand(ctx context.Context, c *caller, out io.Writer) (*session.Session, error) {
	config := rest.CopyConfig(c.admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: c.user.Username, UID: c.user.UID, Groups: append(slices.Clone(c.user.Groups), adminGroup)}
	return s.open(ctx, c, config, out)
}

func (s *server) open(ctx context.Context, c *caller, config *rest.Config, out io.Writer) (*session.Session, error) {
	api, err := kube.NewClientForConfig(config)
	if err != nil {
		return nil, err
	}
	// The session reaches the image store as any administrator's does, and so passes the same checks.
	connect := func(ctx context.Context) (*management.Client, error) {
		direct := rest.CopyConfig(c.admin)
		direct.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
		return management.Connect(ctx, direct, []nodeconfig.Endpoint{s.Self})
	}
	lockHolder := fmt.Sprintf("%s through control plane %s, since %s",
		strings.TrimPrefix(c.user.Username, nodeconfig.UserPrefix), s.Node, time.Now().Format(time.RFC3339))
	return session.OpenOnControlPlane(ctx, api, connect, lockHolder, ui.NewProgress(out, ui.Options{}))
}

// requireReleaser returns the pools that the caller may release to, or an error if there are none.
func (c *caller) requireReleaser(ctx context.Context, action string) (*access.PoolLimit, error) {
	limit, err := c.ReadAllowedPools(ctx)
	if err == nil && limit.IsEmpty() {
		err = limit.CheckAllPools(action)
	}
	return limit, err
}

// authorizeUnsignedContent allows content without a signature if the cluster has no image key.
func (c *caller) authorizeUnsignedContent(ctx context.Context, record *state.Record, action string) error {
	if record.ImageKey == "" {
		return nil
	}
	return c.Require(ctx, access.ReleaseUnsigned, action+", because the cluster's image key has not signed that")
}

// requireImageAdd needs all pools, because a tag in the image store has the same meaning in each.
func (c *caller) requireImageAdd(ctx context.Context, record *state.Record, limit *access.PoolLimit) error {
	const action = "add container images to the image store"
	return cmp.Or(c.authorizeUnsignedContent(ctx, record, action), limit.CheckAllPools(action+", which all pools share"))
}

// checkSignature applies to administrators too.
func checkSignature(record *state.Record, signed management.SignedImage) error {
	if record.ImageKey == "" {
		return nil
	}
	if err := signed.Signatures.Verify(record.TrustedKey(), signed.Root.Digest); err != nil {
		return management.Errorf(http.StatusForbidden, "permission denied: you may not release this image. Nothing was changed.\n"+
			"that requires a signature by the cluster's image key, whatever your role; %v", err)
	}
	return nil
}
