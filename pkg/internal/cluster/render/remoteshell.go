package render

import (
	"cmp"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// NodePoolWithShellByDefault is NodePool for a pool that the cluster has not had before. Only such a pool allows the remote shell by
// default, so that recreating a deleted NodePool never turns it on.
func NodePoolWithShellByDefault(pool clusterfile.Pool) *openyurt.NodePool {
	pool.RemoteShell = cmp.Or(pool.RemoteShell, new(true))
	return NodePool(pool)
}

// SetRemoteShell changes nothing if allowed is nil.
func SetRemoteShell(pool *openyurt.NodePool, allowed *bool) {
	if allowed != nil {
		metav1.SetMetaDataAnnotation(&pool.ObjectMeta, nodeconfig.RemoteShellAnnotation, strconv.FormatBool(*allowed))
	}
}
