package address

import (
	"context"
	"errors"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/cri"
	"github.com/yurtadm/yurtadm/pkg/internal/node/kubeproxy"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// kubeProxyRestartPendingFile exists from a change of address until kube-proxy has the new one. It outlasts an offline reboot,
// after which kube-proxy reads the old address from yurthub's cache again.
const kubeProxyRestartPendingFile = nodeconfig.StateDir + "/address-changed"

type nodeAddress struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

type nodeObject struct {
	watch.Meta
	Status struct {
		Addresses []nodeAddress `json:"addresses"`
	} `json:"status"`
}

// UpdateKubeProxy calls restart after each change of address, as soon as the Node has the new one, until ctx ends.
// kube-proxy reads its Node's address only when it starts.
func (f *Watcher) UpdateKubeProxy(ctx context.Context, api watch.Client, node string, restart func(context.Context) error) {
	for delay := checkPeriod; ; {
		switch waiting, err := f.updateKubeProxy(ctx, api, node, restart); {
		case err != nil && !waiting:
			delay = 5 * checkPeriod // No backoff: an offline node's requests use no data on a metered link.
		case waiting:
			delay = min(2*delay, 5*time.Minute)
			if err != nil {
				f.Log.Error("cannot restart kube-proxy, so NodePorts may not work on the new address", "cause", err)
			}
		default:
			delay = checkPeriod
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

// updateKubeProxy returns waiting if the API answered, but kube-proxy does not have the address yet.
func (f *Watcher) updateKubeProxy(ctx context.Context, api watch.Client, name string, restart func(context.Context) error) (waiting bool, err error) {
	address := f.Current().Prefix.Addr()
	if _, err := os.Stat(f.path(kubeProxyRestartPendingFile)); err != nil || !address.IsValid() {
		return false, nil
	}
	node, err := watch.Get[nodeObject](ctx, api, "/api/v1/nodes/"+url.PathEscape(name))
	if err != nil {
		return errors.Is(err, watch.ErrNotFound), err
	}
	if !slices.Contains(node.Status.Addresses, nodeAddress{"InternalIP", address.String()}) {
		return true, nil
	}
	if err := restart(ctx); err != nil || f.Current().Prefix.Addr() != address {
		return true, err
	}
	return false, atomicfile.Remove(f.path(kubeProxyRestartPendingFile))
}

// RestartKubeProxy restarts kube-proxy, unless it serves NodePorts on every address.
func RestartKubeProxy(ctx context.Context, runtime cri.Runtime) error {
	if servesEveryAddress() {
		return nil
	}
	return kubeproxy.Restart(ctx, runtime)
}

// servesEveryAddress looks for kube-proxy's set of NodePort addresses, which it omits if they are not restricted.
func servesEveryAddress() bool {
	var conn nftables.Conn
	table, err := conn.ListTableOfFamily(kubeproxy.Table, nftables.TableFamilyIPv4)
	if err != nil {
		return false
	}
	_, err = conn.GetSetByName(table, "nodeport-ips")
	return errors.Is(err, unix.ENOENT)
}
