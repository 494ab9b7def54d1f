package removed

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	// apiServerUser is the name in the API server's apiserver-kubelet-client certificate.
	apiServerUser = "kube-apiserver-kubelet-client"

	reviewVersion, reviewKind = "authorization.k8s.io/v1", "SubjectAccessReview"
)

type review struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		User  string              `json:"user"`
		Extra map[string][]string `json:"extra"`
	} `json:"spec,omitzero"`
	Status struct {
		Allowed bool   `json:"allowed"`
		Denied  bool   `json:"denied,omitempty"`
		Reason  string `json:"reason,omitempty"`
	} `json:"status"`
}

// Authorize is the API server's authorization webhook. It denies removed nodes, and has no opinion
// on anyone else.
func (l *List) Authorize(w http.ResponseWriter, r *http.Request) {
	if peer := trust.Peer(r); peer == nil || peer.Subject.CommonName != apiServerUser {
		http.Error(w, "only the API server may ask, as "+apiServerUser, http.StatusForbidden)
		return
	}
	var question review
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<20)).Decode(&question)
	if err != nil || question.APIVersion != reviewVersion || question.Kind != reviewKind {
		http.Error(w, "send a "+reviewKind+" of "+reviewVersion, http.StatusBadRequest)
		return
	}
	answer := review{APIVersion: reviewVersion, Kind: reviewKind}
	if name, isNode := strings.CutPrefix(question.Spec.User, nodeconfig.NodeUserPrefix); isNode {
		var credentialID string
		if ids := question.Spec.Extra[nodeconfig.CredentialIDKey]; len(ids) == 1 {
			credentialID = ids[0]
		}
		if err := l.check(name, credentialID); err != nil {
			answer.Status.Denied, answer.Status.Reason = true, err.Error()
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}
