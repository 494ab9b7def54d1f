package cluster

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	tokenutil "k8s.io/cluster-bootstrap/token/util"
	bootstraptoken "k8s.io/kubernetes/cmd/kubeadm/app/apis/bootstraptoken/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// tokenLife bounds the token of a run that was killed, and is long enough for a thin link.
const tokenLife = 2 * time.Hour

// joinToken lets the nodes of one run fetch their software and ask for a certificate, so that their
// keys never leave them.
type joinToken struct {
	text   string
	secret *corev1.Secret
}

func (r *run) issueJoinToken(nodes []*machine) *step {
	return &step{
		Name: "issue a join token", On: wholeCluster(),
		Done: func(context.Context, *machine) (bool, error) {
			return !slices.ContainsFunc(nodes, func(m *machine) bool { return !m.kubeletCert }), nil
		},
		Do: func(ctx context.Context, _ *machine) error {
			text, err := tokenutil.GenerateBootstrapToken()
			if err != nil {
				return err
			}
			token, err := bootstraptoken.NewBootstrapTokenString(text)
			if err != nil {
				return err
			}
			r.token = joinToken{text, bootstraptoken.BootstrapTokenToSecret(&bootstraptoken.BootstrapToken{
				Token: token, Description: "Made by yurtadm for one run.", TTL: &metav1.Duration{Duration: tokenLife},
				Usages: []string{"authentication"}, Groups: []string{constants.NodeBootstrapTokenAuthGroup},
			})}
			return r.api.Create(ctx, r.token.secret)
		},
	}
}

func (r *run) handOverToken(nodes []*machine) *step {
	return &step{
		Name: "hand over the token", On: nodes,
		Done: func(_ context.Context, m *machine) (bool, error) { return m.kubeletCert, nil },
		Do: func(ctx context.Context, m *machine) error {
			kubeconfig, err := nodeKubeconfig(nodeconfig.CACert, clientcmdapi.AuthInfo{Token: r.token.text})
			if err != nil {
				return err
			}
			// A kubelet that an interrupted run started would go on trying that run's token.
			if err := m.conn.Run(ctx, host.Script(`! systemctl -q is-active kubelet || systemctl stop kubelet`)); err != nil {
				return err
			}
			return m.conn.Write(ctx, host.NewFile(nodeconfig.BootstrapKubeconfig, 0o600, kubeconfig))
		},
	}
}

func (r *run) takeBackToken(nodes []*machine) *step {
	return removeFile("take back the token", nodes, nodeconfig.BootstrapKubeconfig)
}

// revokeJoinToken runs after an interrupted run too.
func (r *run) revokeJoinToken(ctx context.Context) {
	if r.token.secret == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := r.api.Delete(ctx, r.token.secret); err != nil {
		r.out.Warn("the join token stays until it expires: " + err.Error())
	}
}
