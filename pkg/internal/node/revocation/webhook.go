package revocation

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const reviewVersion, reviewKind = "authorization.k8s.io/v1", "SubjectAccessReview"

type review struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		User  string              `json:"user"`
		UID   string              `json:"uid"`
		Extra map[string][]string `json:"extra"`
	} `json:"spec,omitzero"`
	Status struct {
		Allowed bool   `json:"allowed"`
		Denied  bool   `json:"denied,omitempty"`
		Reason  string `json:"reason,omitempty"`
	} `json:"status"`
}

// Authorize is the API server's authorization webhook. It denies revoked nodes and users, and has no
// opinion on others.
func (l *List) Authorize(w http.ResponseWriter, r *http.Request) {
	if peer := trust.PeerCertificate(r); peer == nil || peer.Subject.CommonName != nodeconfig.KubeletClientUser {
		http.Error(w, "only the API server may call this webhook, as the user "+nodeconfig.KubeletClientUser, http.StatusForbidden)
		return
	}
	var request review
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<20)).Decode(&request)
	if err != nil || request.APIVersion != reviewVersion || request.Kind != reviewKind {
		http.Error(w, "the request body must be a "+reviewKind+" of "+reviewVersion, http.StatusBadRequest)
		return
	}
	response := review{APIVersion: reviewVersion, Kind: reviewKind}
	if name, isNode := strings.CutPrefix(request.Spec.User, nodeconfig.NodeUserPrefix); isNode {
		var credentialID string
		if ids := request.Spec.Extra[nodeconfig.CredentialIDKey]; len(ids) == 1 {
			credentialID = ids[0]
		}
		err = l.check(name, credentialID)
	} else if name, isUser := strings.CutPrefix(request.Spec.User, nodeconfig.UserPrefix); isUser {
		err = l.checkUser(name, request.Spec.UID)
	}
	if err != nil {
		response.Status.Denied, response.Status.Reason = true, err.Error()
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(response)
}
