// Package tokens manages the tokens that nodes join with.
package tokens

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	tokenapi "k8s.io/cluster-bootstrap/token/api"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	bootstraptoken "k8s.io/kubernetes/cmd/kubeadm/app/apis/bootstraptoken/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// Token describes a join token, without its secret.
type Token struct {
	ID   string `json:"id"`
	Pool string `json:"pool"`
	// Replaces is the name of an existing node that a host with this token may replace.
	Replaces string `json:"replaces,omitempty"`
	// Expires is absent for a token that never expires.
	Expires *metav1.Time `json:"expires,omitempty"`
}

// JoinInfo is a new token, and everything else that a node needs to join.
type JoinInfo struct {
	Token
	Secret        string                `json:"token"`
	ControlPlanes []nodeconfig.Endpoint `json:"controlPlanes"`
	CACertHash    string                `json:"caCertHash"`
}

// Command returns the join command to run on the node.
func (i JoinInfo) Command() string {
	command := fmt.Sprintf("yurtadm join %s --token %s --discovery-token-ca-cert-hash %s --pool %s", state.FormatEndpoints(i.ControlPlanes), i.Secret, i.CACertHash, i.Pool)
	if i.Replaces != "" {
		command += " --node-name " + i.Replaces
	}
	return command
}

// Create creates a token for a pool, and the pool if it is missing. If replaces is set, the token lets a new
// host use that node's name, by default in that node's pool. A ttl of zero never expires.
func Create(ctx context.Context, s *session.Session, pool clusterfile.Pool, replaces string, ttl time.Duration) (*JoinInfo, error) {
	cluster, err := s.ReadSharedConfig(ctx)
	if err != nil {
		return nil, err
	}
	if replaces != "" {
		node, err := s.FindNode(ctx, replaces)
		if err != nil {
			return nil, fmt.Errorf("--replace: %w; any token can reuse the name of a removed node", err)
		}
		if metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane) {
			return nil, fmt.Errorf("%s is a control plane\nreplace it in the Clusterfile, and run yurtadm apply", replaces)
		}
		if pool.Name = cmp.Or(pool.Name, node.Labels[openyurt.NodePoolLabel]); pool.Name == "" {
			return nil, fmt.Errorf("node %s is not in a pool\nspecify one with --pool", replaces)
		}
	}
	hash, err := s.PublishedCACertHash(ctx)
	if err != nil {
		return nil, err
	}
	var existing openyurt.NodePool
	if s.API.Get(ctx, client.ObjectKey{Name: pool.Name}, &existing) == nil && pool.Site != "" && pool.Site != existing.Spec.Labels[nodeconfig.SiteLabel] {
		return nil, pools.NewWrongSiteError(pool.Name, pool.Site)
	}
	if _, err := pools.Ensure(ctx, s, pool); err != nil {
		return nil, err
	}
	// From now on, apply no longer manages a host with this node name.
	if err := s.EditRecord(ctx, func(r *state.Record) { r.RemoveNode(replaces) }); err != nil {
		return nil, err
	}

	if replaces != "" {
		if err := pruneUsedTokenAnnotations(ctx, s); err != nil {
			return nil, err
		}
	}

	text, err := tokenutil.GenerateBootstrapToken()
	if err != nil {
		return nil, err
	}
	token := &bootstraptoken.BootstrapToken{
		Description: "Made by yurtadm for pool " + pool.Name + ".", Usages: tokenapi.KnownTokenUsages, Groups: nodeconfig.NewTokenScope(pool.Name, replaces),
	}
	if token.Token, err = bootstraptoken.NewBootstrapTokenString(text); err != nil {
		return nil, err
	}
	if ttl > 0 {
		token.Expires = new(metav1.NewTime(time.Now().Add(ttl)))
	}
	if err := s.API.Create(ctx, bootstraptoken.BootstrapTokenToSecret(token)); err != nil {
		return nil, err
	}
	return &JoinInfo{Token: describeToken(token), Secret: text, ControlPlanes: cluster.ControlPlanes, CACertHash: hash}, nil
}

// pruneUsedTokenAnnotations removes the annotations of tokens that no longer exist from the ConfigMap of revoked nodes.
// A token from --replace works for one machine only, so the daemon controller records that machine's public key there.
func pruneUsedTokenAnnotations(ctx context.Context, s *session.Session) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		configMap := render.RevokedNodes()
		if err := s.API.Get(ctx, client.ObjectKeyFromObject(configMap), configMap); err != nil {
			return client.IgnoreNotFound(err)
		}
		tokens, err := List(ctx, s)
		if err != nil {
			return err
		}
		count := len(configMap.Annotations)
		maps.DeleteFunc(configMap.Annotations, func(key, _ string) bool {
			id, isUsedToken := strings.CutPrefix(key, nodeconfig.UsedTokenPrefix)
			return isUsedToken && !slices.ContainsFunc(tokens, func(token Token) bool { return token.ID == id })
		})
		if len(configMap.Annotations) == count {
			return nil
		}
		return s.API.Update(ctx, configMap)
	})
}

func describeToken(token *bootstraptoken.BootstrapToken) Token {
	scope := nodeconfig.TokenScope(token.Groups)
	return Token{ID: token.Token.ID, Pool: scope.Pool(), Replaces: scope.NodeToReplace(), Expires: token.Expires}
}

// List lists the join tokens. It omits kubeadm's own bootstrap tokens.
func List(ctx context.Context, s *session.Session) ([]Token, error) {
	var secrets corev1.SecretList
	if err := s.API.List(ctx, &secrets, client.InNamespace(metav1.NamespaceSystem), client.MatchingFields{"type": string(corev1.SecretTypeBootstrapToken)}); err != nil {
		return nil, err
	}
	tokens := []Token{}
	for _, secret := range secrets.Items {
		if token, err := bootstraptoken.BootstrapTokenFromSecret(&secret); err == nil && slices.Contains(token.Groups, nodeconfig.JoinGroup) {
			tokens = append(tokens, describeToken(token))
		}
	}
	return tokens, nil
}

// Delete deletes a token, given in full or by its ID. Nodes that joined with it stay in the cluster.
func Delete(ctx context.Context, s *session.Session, token string) error {
	id, _, _ := strings.Cut(token, ".")
	if !tokenutil.IsValidBootstrapTokenID(id) {
		return errors.New("invalid token or token ID; an ID has six letters and digits\nlist the IDs with yurtadm token list")
	}
	err := s.API.Delete(ctx, &corev1.Secret{ObjectMeta: render.KubeSystemMeta(tokenutil.BootstrapTokenSecretName(id))})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("token %s not found; it may have expired\nlist the tokens with yurtadm token list", id)
	}
	if err == nil {
		s.Out.Print(fmt.Sprintf("Token %s was deleted.", id))
	}
	return err
}
