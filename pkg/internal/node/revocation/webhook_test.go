package revocation

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorization "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// webhook is a List that is served over TLS, as on a control plane.
type webhook struct {
	*List
	t   *testing.T
	ca  *nodetest.CA
	url string
}

func newWebhook(t *testing.T, file string) webhook {
	w := webhook{List: &List{File: file}, t: t, ca: nodetest.NewCA(t)}
	address, _ := w.ca.Serve("127.0.0.1:0", http.HandlerFunc(w.Authorize))
	w.url = "https://" + address.String() + nodeconfig.AuthorizePath
	return w
}

func listFile(t *testing.T) string { return filepath.Join(t.TempDir(), "removed.json") }

// post sends a body with the client certificate in certFile, or without one if certFile is "".
func (w webhook) post(certFile string, body []byte) (int, []byte) {
	config := &tls.Config{RootCAs: w.ca.CertPool()}
	if certFile != "" {
		pair, err := tls.LoadX509KeyPair(certFile, certFile)
		require.NoError(w.t, err)
		config.Certificates = []tls.Certificate{pair}
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Post(w.url, "application/json", bytes.NewReader(body))
	require.NoError(w.t, err)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)
	return response.StatusCode, responseBody
}

func (w webhook) reviewRequest(name string, credentialIDs ...string) []byte {
	body, err := json.Marshal(authorization.SubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorization.SchemeGroupVersion.String(), Kind: "SubjectAccessReview"},
		Spec: authorization.SubjectAccessReviewSpec{
			User: name, Extra: map[string]authorization.ExtraValue{user.CredentialIDKey: credentialIDs},
			ResourceAttributes: &authorization.ResourceAttributes{Verb: "get", Resource: "secrets"},
		},
	})
	require.NoError(w.t, err)
	return body
}

// isDenied calls the webhook as the API server does.
func (w webhook) isDenied(name string, credentialIDs ...string) bool {
	code, body := w.post(w.ca.ClientCertFile(time.Hour, "kube-apiserver-kubelet-client"), w.reviewRequest(name, credentialIDs...))
	require.Equal(w.t, http.StatusOK, code)
	var response authorization.SubjectAccessReview
	require.NoError(w.t, json.Unmarshal(body, &response))
	require.Equal(w.t, authorization.SchemeGroupVersion.WithKind("SubjectAccessReview"), response.GroupVersionKind())
	require.False(w.t, response.Status.Allowed, "allowing would skip the authorizers that come after the webhook")
	if response.Status.Denied {
		require.Contains(w.t, response.Status.Reason, strings.TrimPrefix(name, "system:node:")+" was removed")
	}
	return response.Status.Denied
}

func TestWebhookDeniesOnlyRevokedNodes(t *testing.T) {
	w := newWebhook(t, listFile(t))
	require.False(t, w.isDenied("system:node:till-1", "old"), "it has no list yet")
	require.NoError(t, w.Apply(watch.ConfigMap{Data: map[string]string{"till-1": ""}}))
	require.True(t, w.isDenied("system:node:till-1", "old"))
	require.True(t, w.isDenied("system:node:till-1"))
	for _, other := range []string{"system:node:till-10", "till-1", "system:serviceaccount:default:till-1", "kubernetes-admin", ""} {
		require.False(t, w.isDenied(other, "old"), other)
	}
	require.NoError(t, w.Apply(watch.ConfigMap{}))
	require.False(t, w.isDenied("system:node:till-1", "old"))
}

func TestReusedNodeNameAllowsOnlyNewCertificates(t *testing.T) {
	w := newWebhook(t, listFile(t))
	// Each value lists the credential ids that are still accepted for the node name.
	require.NoError(t, w.Apply(watch.ConfigMap{Data: map[string]string{"till-1": "first renewed", "till-2": "other"}}))
	for ids, denied := range map[string]bool{"first": false, "renewed": false, "old": true, "other": true, "": true, "first old": true} {
		require.Equal(t, denied, w.isDenied("system:node:till-1", strings.Fields(ids)...), ids)
	}
}

func TestOnlyAPIServerMayCallWebhook(t *testing.T) {
	w := newWebhook(t, listFile(t))
	for _, certFile := range []string{"", w.ca.ClientCertFile(time.Hour, "system:node:till-1", "system:nodes"), w.ca.ClientCertFile(time.Hour, "kubernetes-admin", "system:masters")} {
		code, body := w.post(certFile, w.reviewRequest("system:node:till-1"))
		require.Equal(t, http.StatusForbidden, code)
		require.Contains(t, string(body), "only the API server may call this webhook")
	}
}

func TestInvalidRequestIsRejected(t *testing.T) {
	w := newWebhook(t, listFile(t))
	good := string(w.reviewRequest("system:node:till-1"))
	for _, body := range []string{"", "{}", good[:len(good)/2], strings.Replace(good, "/v1", "/v1beta1", 1), strings.Replace(good, "SubjectAccess", "Token", 1)} {
		code, _ := w.post(w.ca.ClientCertFile(time.Hour, "kube-apiserver-kubelet-client"), []byte(body))
		require.Equal(t, http.StatusBadRequest, code, body)
	}
}

func TestNodeStaysDeniedAfterRestartAndAfterUnsupportedFormat(t *testing.T) {
	file := listFile(t)
	before := &List{File: file}
	require.NoError(t, before.Load(), "a new control plane has no file")
	require.NoError(t, before.Apply(watch.ConfigMap{Data: map[string]string{"till-1": ""}}))

	w := newWebhook(t, file)
	require.NoError(t, w.Load())
	require.True(t, w.isDenied("system:node:till-1"))

	var newer watch.ConfigMap
	newer.Metadata.Annotations = map[string]string{nodeconfig.FormatAnnotation: "yurtadm.io/v9"}
	require.ErrorContains(t, w.Apply(newer), "upgrade this control plane")
	for _, content := range []string{"{", `{"version": 2}`} {
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		require.ErrorContains(t, w.Load(), file)
	}
	require.True(t, w.isDenied("system:node:till-1"))
}

func TestListThatCannotBeSavedIsStillEnforced(t *testing.T) {
	w := newWebhook(t, filepath.Join(nodetest.WriteFile(t, "not a directory"), "removed.json"))
	require.Error(t, w.Apply(watch.ConfigMap{Data: map[string]string{"till-1": ""}}))
	require.True(t, w.isDenied("system:node:till-1"))
}

func TestCertificateIsCheckedByItsDigest(t *testing.T) {
	ca, list := nodetest.NewCA(t), &List{File: listFile(t)}
	issue := func(name string, groups ...string) *x509.Certificate {
		file := ca.ClientCertFile(time.Hour, name, groups...)
		pair, err := tls.LoadX509KeyPair(file, file)
		require.NoError(t, err)
		return pair.Leaf
	}
	old, current := issue("system:node:till-1", "system:nodes"), issue("system:node:till-1", "system:nodes")
	require.NoError(t, list.Apply(watch.ConfigMap{Data: map[string]string{"till-1": nodeconfig.CredentialID(current.Raw)}}))
	require.ErrorContains(t, list.Check(old), "till-1 was removed")
	require.NoError(t, list.Check(current))
	require.NoError(t, list.Check(issue("till-1")))
}

func TestRemovedUserIsDeniedByUIDEvenDuringARestore(t *testing.T) {
	w, list := newWebhook(t, listFile(t)), nodeconfig.RevokedNodes{}
	list.RevokeUser("old")
	saved, err := Marshal(list)
	require.NoError(t, err)
	// While a backup is restored, this file holds the list from before the restore.
	require.NoError(t, os.WriteFile(w.File+preRestoreSuffix, saved, 0o600))
	for uid, want := range map[string]bool{"old": true, "new": false} {
		review := authorization.SubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: reviewVersion, Kind: reviewKind},
			Spec:     authorization.SubjectAccessReviewSpec{User: nodeconfig.UserPrefix + "alice", UID: uid},
		}
		body, err := json.Marshal(review)
		require.NoError(t, err)
		_, body = w.post(w.ca.ClientCertFile(time.Hour, nodeconfig.KubeletClientUser), body)
		require.NoError(t, json.Unmarshal(body, &review))
		require.Equal(t, want, review.Status.Denied, uid)
	}
}
