// Package staticpod restarts and replaces the static pods of one control plane, and renews their
// certificates. It does not need the Kubernetes API.
package staticpod

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// startTimeout is how long a pod may take to become healthy.
const startTimeout = 5 * time.Minute

// Pod is one of kubeadm's four static pods. Its value is the name of its manifest and its container.
type Pod string

// The static pods of a control plane.
const (
	Etcd              Pod = constants.Etcd
	APIServer         Pod = constants.KubeAPIServer
	ControllerManager Pod = constants.KubeControllerManager
	Scheduler         Pod = constants.KubeScheduler
)

// All lists the pods so that each comes after its dependencies.
func All() []Pod { return []Pod{Etcd, APIServer, ControllerManager, Scheduler} }

// ManifestPath returns the path of the pod's manifest in a directory.
func (p Pod) ManifestPath(dir string) string { return dir + "/" + string(p) + ".yaml" }

// ControlPlane is a host that runs the static pods.
type ControlPlane struct {
	// Conn runs commands on the host.
	Conn host.Host
	// Name and IP are those of its node.
	Name string
	IP   netip.Addr
}

// CheckHealth returns nil if the pod's health check passes.
func (c ControlPlane) CheckHealth(ctx context.Context, p Pod) error {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	address, path := netip.AddrPortFrom(loopback, constants.KubeControllerManagerPort), "/healthz"
	switch p {
	case Etcd:
		status, err := etcd.GetStatus(ctx, c.Conn)
		if err == nil && status.Problem != "" {
			err = errors.New(status.Problem)
		}
		return err
	case APIServer:
		address, path = netip.AddrPortFrom(c.IP, nodeconfig.APIServerPort), "/readyz"
	case Scheduler:
		address = netip.AddrPortFrom(loopback, constants.KubeSchedulerPort)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address.String()+path, nil)
	if err != nil {
		return err
	}
	// The request stays on the host, and holds no secret.
	resp, err := (&http.Transport{
		DialContext:     func(ctx context.Context, _, address string) (net.Conn, error) { return c.Conn.Dial(ctx, address) },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
	}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("%s returned %s", path, resp.Status)
	}
	return nil
}

// waitHealthy waits until the pod is healthy in a container that is not in old. It fails early if the container keeps exiting.
func (c ControlPlane) waitHealthy(ctx context.Context, p Pod, old []string) error {
	const exitsAllowed = 2
	exited := sets.New[string]()
	return c.WithLog(ctx, p, await.Until(ctx, string(p), startTimeout, func(ctx context.Context) error {
		all, running, err := c.listContainers(ctx, p)
		switch {
		case err != nil:
			return err
		case len(running) > 0 && !slices.Contains(old, running[0]):
			return c.CheckHealth(ctx, p)
		case len(exited.Insert(all...).Delete(old...)) > exitsAllowed:
			return await.Permanent(fmt.Errorf("%s is crash looping: it exits each time it starts", p))
		}
		return errors.New("its new container is not running")
	}))
}

// Replace installs the pod's manifest from a directory, if it differs, and waits until the pod is healthy.
func (c ControlPlane) Replace(ctx context.Context, p Pod, from string) error {
	same, err := host.CheckCondition(ctx, c.Conn, SameFileScript+`same "$1" "$2"`, p.ManifestPath(from), p.ManifestPath(nodeconfig.ManifestsDir))
	var old []string
	if !same && err == nil {
		if old, _, err = c.listContainers(ctx, p); err == nil {
			err = c.Conn.Run(ctx, host.Script(PlaceFileScript+`place "$1" "$2"`, p.ManifestPath(from), p.ManifestPath(nodeconfig.ManifestsDir)))
		}
	}
	if err != nil {
		return err
	}
	return c.waitHealthy(ctx, p, old)
}

// SameFileScript is a script prefix that defines same, which compares two files. A missing file differs, and
// an unreadable one is an error.
const SameFileScript = `same() { [ -e "$1" ] && [ -e "$2" ] && cmp "$1" "$2"; }
`

// PlaceFileScript is a script prefix that defines place, which copies a file atomically. The kubelet never
// sees a partial file, even after a power failure.
const PlaceFileScript = `place() { mkdir -p "${2%/*}"; temp=${2%/*}/.${2##*/}.part; cp -p "$1" "$temp"; sync "$temp"; mv -f "$temp" "$2"; sync "${2%/*}"; }
`

// Stop removes a pod's manifest and stops the pod gracefully.
func (c ControlPlane) Stop(ctx context.Context, p Pod) error {
	if err := c.Conn.Run(ctx, host.Cmd("rm", "-f", p.ManifestPath(nodeconfig.ManifestsDir))); err != nil {
		return err
	}
	return c.terminate(ctx, p)
}

// WithLog adds the last lines of a static pod's log to an error.
func (c ControlPlane) WithLog(ctx context.Context, p Pod, err error) error {
	if err == nil {
		return nil
	}
	const script = `file=$(ls -t /var/log/pods/kube-system_"$1"-*/"$1"/*.log | head -n 1); tail -n 6 "$file" | cut -d' ' -f4- | cut -c1-300`
	log, logErr := host.Output(ctx, c.Conn, host.Script(script, string(p)))
	if logErr != nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\nthe log of %s ends with:\n%s", err, p, strings.TrimSpace(string(log)))
}
