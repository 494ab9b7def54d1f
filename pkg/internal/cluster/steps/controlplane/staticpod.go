package controlplane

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
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// staticPod is one of kubeadm's four, by the name of its manifest and its container.
type staticPod string

const (
	etcdPod       staticPod = constants.Etcd
	apiServerPod  staticPod = constants.KubeAPIServer
	controllerPod staticPod = constants.KubeControllerManager
	schedulerPod  staticPod = constants.KubeScheduler
)

// staticPods lists them so that each comes after what it needs.
func staticPods() []staticPod { return []staticPod{etcdPod, apiServerPod, controllerPod, schedulerPod} }

func (p staticPod) in(dir string) string { return dir + "/" + string(p) + ".yaml" }

// containerFunctions ask containerd, as the API may be what is down.
const containerFunctions = `export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1
containers() { ctr -n k8s.io containers ls -q "labels.\"io.kubernetes.container.name\"==$1,labels.\"io.kubernetes.pod.namespace\"==kube-system"; }
running() { for id in $(containers "$1"); do ! ctr -n k8s.io tasks ls | grep -q "^$id .*RUNNING" || echo "$id"; done; }
`

// containers returns the ids of the pod's containers, and of those among them that run.
func (p staticPod) containers(ctx context.Context, h *session.Host) (all, running []string, err error) {
	out, err := host.Output(ctx, h.Conn, host.Script(containerFunctions+`containers "$1"; echo -; running "$1"`, string(p)))
	first, second, _ := strings.Cut(string(out), "-")
	return strings.Fields(first), strings.Fields(second), err
}

// answers returns nil if the pod says that it is well.
func (p staticPod) answers(ctx context.Context, h *session.Host) error {
	address, path := render.Loopback(constants.KubeControllerManagerPort), "/healthz"
	switch p {
	case etcdPod:
		view, err := etcd.Ask(ctx, h.Conn)
		if err == nil && view.Problem != "" {
			err = errors.New(view.Problem)
		}
		return err
	case apiServerPod:
		address, path = netip.AddrPortFrom(h.Has.IP, nodeconfig.APIServerPort).String(), "/readyz"
	case schedulerPod:
		address = render.Loopback(constants.KubeSchedulerPort)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return err
	}
	// SSH vouches for the host, and nothing secret is sent.
	resp, err := (&http.Transport{
		DialContext:     func(ctx context.Context, _, address string) (net.Conn, error) { return h.Conn.Dial(ctx, address) },
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
	}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusUnauthorized {
		return fmt.Errorf("%s answers %s", path, resp.Status)
	}
	return nil
}

// await waits until the pod is well in a container that is not among old. It gives up on one that keeps exiting.
func (p staticPod) await(ctx context.Context, h *session.Host, old []string) error {
	const exitsAllowed = 2
	exited := sets.New[string]()
	return withPodLog(ctx, h, p, await.Until(ctx, string(p), steps.StartLimit, func(ctx context.Context) error {
		all, running, err := p.containers(ctx, h)
		switch {
		case err != nil:
			return err
		case len(running) > 0 && !slices.Contains(old, running[0]):
			return p.answers(ctx, h)
		case len(exited.Insert(all...).Delete(old...)) > exitsAllowed:
			return await.GiveUp(fmt.Errorf("%s exits each time that it starts", p))
		}
		return errors.New("its new container does not run")
	}))
}

// replace gives the pod the manifest from a folder, if that is another, and waits until it is well.
func (p staticPod) replace(ctx context.Context, h *session.Host, from string) error {
	same, err := host.Holds(ctx, h.Conn, `cmp -s "$1" "$2"`, p.in(from), p.in(state.ManifestsDir))
	var old []string
	if !same && err == nil {
		if old, _, err = p.containers(ctx, h); err == nil {
			err = h.Conn.Run(ctx, host.Script(placeFile+`place "$1" "$2"`, p.in(from), p.in(state.ManifestsDir)))
		}
	}
	if err != nil {
		return err
	}
	return p.await(ctx, h, old)
}

// placeFile copies a file so that the kubelet, and a host that loses power, see none or all of it.
const placeFile = `place() { mkdir -p "${2%/*}"; temp=${2%/*}/.${2##*/}.part; cp -p "$1" "$temp"; sync "$temp"; mv -f "$temp" "$2"; sync "${2%/*}"; }
`

// stopPods has the kubelet stop pods in good order.
func stopPods(ctx context.Context, h *session.Host, pods ...staticPod) error {
	for _, p := range pods {
		if err := h.Conn.Run(ctx, host.Cmd("rm", "-f", p.in(state.ManifestsDir))); err != nil {
			return err
		}
		if err := p.signal(ctx, h, "SIGTERM"); err != nil {
			return err
		}
	}
	return nil
}

// signal ends the pod's container. While its manifest is there, the kubelet starts another.
func (p staticPod) signal(ctx context.Context, h *session.Host, signal string) error {
	_, signalled, err := p.containers(ctx, h)
	if err != nil {
		return err
	}
	for _, id := range signalled {
		if _, err := host.Holds(ctx, h.Conn, `ctr -n k8s.io tasks kill -s "$1" "$2"`, signal, id); err != nil {
			return err
		}
	}
	return await.Until(ctx, string(p)+" to stop", 2*time.Minute, func(ctx context.Context) error {
		_, running, err := p.containers(ctx, h)
		if slices.ContainsFunc(running, func(id string) bool { return slices.Contains(signalled, id) }) {
			return errors.New("it still runs")
		}
		return err
	})
}

// withPodLog adds the last lines of a static pod's log to an error.
func withPodLog(ctx context.Context, h *session.Host, p staticPod, err error) error {
	if err == nil {
		return nil
	}
	const script = `file=$(ls -t /var/log/pods/kube-system_"$1"-*/"$1"/*.log | head -n 1); tail -n 6 "$file" | cut -d' ' -f4- | cut -c1-300`
	log, logErr := host.Output(ctx, h.Conn, host.Script(script, string(p)))
	if logErr != nil || len(log) == 0 {
		return err
	}
	return fmt.Errorf("%w\nthe log of %s ends with:\n%s", err, p, strings.TrimSpace(string(log)))
}
