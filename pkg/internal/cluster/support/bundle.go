// Package support collects a support bundle.
package support

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/bundle"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/remote"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/pkg/internal/version"
)

// WriteBundle writes logs, host facts and objects to an archive. It collects whatever is available: the API
// server and any host may be down. If pool is set, it has the logs of only that pool and the control planes.
func WriteBundle(ctx context.Context, s *session.Session, pool, name string) error {
	spec, err := s.Spec()
	if err != nil {
		return err
	}
	if pool != "" && state.FindPool(spec, pool) == nil {
		if s.API == nil {
			return fmt.Errorf("the Clusterfile has no pool %q", pool)
		} else if _, err := s.FindPool(ctx, pool); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("%w\nspecify another file with -o", err)
	}
	w := bundle.NewWriter(file, secretValues(s, spec)...)
	w.Add("version.txt", []byte("support bundle, format 1\nyurtadm "+version.String()+"\n"), nil)
	view, err := clusterfile.RedactedYAML(withoutFileDataAndPoolValues(*spec))
	w.Add("Clusterfile", view, err)

	hosts := s.LogIn(ctx, lists.Filter(spec.Hosts, func(h clusterfile.Host) bool { return pool == "" || h.ControlPlane || h.Pool == pool }))
	var group errgroup.Group
	group.SetLimit(8)
	for _, h := range hosts {
		group.Go(func() error {
			addHost(ctx, w, h)
			return nil
		})
	}
	var linked sets.Set[string] // the nodes that answered over their links for remote access, instead of SSH
	if s.API != nil {
		addObjects(ctx, s, w)
		linked = addLinkedNodes(ctx, s, w, pool, session.Reachable(hosts))
	} else {
		s.Out.Warn("the API server is unreachable, so the bundle has no objects, and no logs of nodes without SSH")
	}
	if err := errors.Join(group.Wait(), ctx.Err(), w.Close(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	s.WarnSkipped(lists.Filter(hosts, func(h *session.Host) bool { return !linked.Has(nodeAt(s, h.Address)) })...)
	s.Out.Print(fmt.Sprintf("Wrote %s with the logs of %s.", name, ui.Count(len(session.Reachable(hosts))+len(linked), "host")))
	return nil
}

func addHost(ctx context.Context, w *bundle.Writer, h *session.Host) {
	dir := path.Join("hosts", strings.ReplaceAll(h.Address, ":", "-"))
	if h.Observed.Err != nil {
		w.Add(dir+"/facts.json", nil, h.Observed.Err)
		return
	}
	facts, err := json.MarshalIndent(h.Observed.Facts, "", "  ")
	w.Add(dir+"/facts.json", facts, err)
	for _, diagnostic := range remote.Diagnostics() {
		var out []byte
		err := session.ReadWithTimeout(ctx, func(ctx context.Context) (err error) {
			out, err = host.Output(ctx, h.Conn, host.Script(diagnostic.Script, diagnostic.Args...))
			return err
		})
		w.Add(dir+"/"+diagnostic.Name, out, err)
	}
}

// addObjects omits Secrets, ConfigMaps and the specs of pods and daemons, in which users keep passwords.
func addObjects(ctx context.Context, s *session.Session, w *bundle.Writer) {
	found, err := status.Check(ctx, s)
	addYAML(w, "status", found, err)

	var (
		nodes   corev1.NodeList
		pools   openyurt.NodePoolList
		events  corev1.EventList
		pods    corev1.PodList
		daemons apps.UnitedDaemonSetList
	)
	for name, list := range map[string]client.ObjectList{"nodes": &nodes, "nodepools": &pools, "events": &events} {
		addYAML(w, name, list, s.API.List(ctx, list))
	}
	// The daemon controller of an older cluster image does not have these kinds.
	for name, list := range map[string]client.ObjectList{"poolrollouts": &apps.PoolRolloutList{}, "daemonpoolstatuses": &apps.DaemonPoolStatusList{}} {
		if err := s.API.List(ctx, list); !kube.IsNotFoundOrNoMatch(err) {
			addYAML(w, name, list, err)
		}
	}
	basicMetadata := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, Labels: m.Labels, CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp}
	}
	err = s.API.List(ctx, &pods)
	for i, pod := range pods.Items {
		pods.Items[i] = corev1.Pod{ObjectMeta: basicMetadata(pod.ObjectMeta), Spec: corev1.PodSpec{NodeName: pod.Spec.NodeName}, Status: pod.Status}
	}
	addYAML(w, "pods", pods, err)
	err = s.API.List(ctx, &daemons)
	for i, d := range daemons.Items {
		daemons.Items[i] = apps.UnitedDaemonSet{ObjectMeta: basicMetadata(d.ObjectMeta), Status: d.Status}
	}
	addYAML(w, "uniteddaemonsets", daemons, err)
}

func addYAML[T any](w *bundle.Writer, name string, value T, readErr error) {
	text, err := yaml.Marshal(value)
	w.Add("cluster/"+name+".yaml", text, errors.Join(readErr, err))
}
