package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// Each node and each pod of the details costs requests, so only the worst are read.
	maxDetailedNodes = 10
	maxDetailedPods  = 5
	maxEvents        = 20
	maxChanges       = 10
	detailsTimeout   = 10 * time.Second

	metricsPath = "/apis/metrics.k8s.io/v1beta1"
)

// details are what changes too often, or is too large, to watch for all nodes. A page asks for them separately.
type details struct {
	Time  time.Time
	Nodes truncatedList[nodeDetails]
	// UsageNote says why no node has a usage.
	UsageNote string
	Events    []corev1.Event
	EventsErr error
}

func (details) template() string { return "details" }

type nodeDetails struct {
	Name        string
	LastContact time.Time
	ContactErr  error
	// CPU and Memory are nil if the node has no metrics.
	CPU, Memory *usage
}

type usage struct {
	Percent int64
	Text    string
}

func (s *server) readPoolDetails(r *http.Request, current *snapshot) page {
	return readDetails(r.Context(), s.cluster.API, current, current.nodesIn[r.PathValue("name")])
}

func (s *server) readNodeDetails(r *http.Request, current *snapshot) page {
	node := current.findNode(r.PathValue("name"))
	if node == nil {
		return unknownNode(r.PathValue("name"))
	}
	return readDetails(r.Context(), s.cluster.API, current, []*corev1.Node{node})
}

func readDetails(ctx context.Context, api *kube.Client, current *snapshot, nodes []*corev1.Node) details {
	ctx, cancel := context.WithTimeout(ctx, detailsTimeout)
	defer cancel()
	rows := nodeRows(nodes, maxDetailedNodes)
	d := details{Time: time.Now(), Nodes: truncatedList[nodeDetails]{make([]nodeDetails, len(rows.Items)), rows.More}}
	var involvedObjects []corev1.ObjectReference
	var reading sync.WaitGroup
	_, metricsErr := getRaw(ctx, api, metricsPath)
	for i, row := range rows.Items {
		involvedObjects = append(involvedObjects, corev1.ObjectReference{Kind: "Node", Namespace: metav1.NamespaceDefault, Name: row.Name})
		reading.Go(func() { d.Nodes.Items[i] = readLastContact(ctx, api, row.Node) })
	}
	unhealthy := lists.Filter(current.podRows(nodes).Items, func(pod podRow) bool { return pod.Health != status.HealthOK })
	for _, pod := range truncate(unhealthy, maxDetailedPods).Items {
		involvedObjects = append(involvedObjects, corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name})
	}
	d.Events, d.EventsErr = readEvents(ctx, api, involvedObjects)
	reading.Wait()
	// Usage comes last, because a metrics server that is down can take all the time.
	for i := 0; i < len(rows.Items) && metricsErr == nil; i++ {
		metricsErr = d.Nodes.Items[i].readUsage(ctx, api, rows.Items[i].Node)
	}
	if apierrors.IsNotFound(metricsErr) {
		d.UsageNote = "Usage is not available, because this cluster does not serve the API metrics.k8s.io."
	} else if metricsErr != nil {
		d.UsageNote = "Usage cannot be read from the API metrics.k8s.io: " + metricsErr.Error()
	}
	return d
}

func getRaw(ctx context.Context, api *kube.Client, path string) ([]byte, error) {
	raw, err := discovery.NewDiscoveryClientForConfig(api.RESTConfig())
	if err != nil {
		return nil, err
	}
	result := raw.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").MaxRetries(0).Do(ctx)
	body, _ := result.Raw()
	return body, result.Error() // Unlike that of Raw, it has the server's message.
}

func readLastContact(ctx context.Context, api *kube.Client, node *corev1.Node) nodeDetails {
	var lease coordinationv1.Lease
	err := api.Get(ctx, client.ObjectKey{Namespace: corev1.NamespaceNodeLease, Name: node.Name}, &lease)
	return nodeDetails{Name: node.Name, ContactErr: client.IgnoreNotFound(err), LastContact: cmp.Or(lease.Spec.RenewTime, &metav1.MicroTime{}).Time}
}

// readUsage sets nothing for a node without metrics, such as one that is offline.
func (n *nodeDetails) readUsage(ctx context.Context, api *kube.Client, node *corev1.Node) error {
	body, err := getRaw(ctx, api, metricsPath+"/nodes/"+node.Name)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	var metrics struct{ Usage corev1.ResourceList }
	if err := json.Unmarshal(body, &metrics); err != nil {
		return err
	}
	cpu, memory, total := metrics.Usage.Cpu().MilliValue(), metrics.Usage.Memory().Value(), node.Status.Allocatable
	n.CPU = &usage{100 * cpu / max(total.Cpu().MilliValue(), 1), fmt.Sprintf("%.2f of %s cores", float64(cpu)/1000, total.Cpu())}
	n.Memory = &usage{100 * memory / max(total.Memory().Value(), 1), ui.Bytes(memory) + " of " + ui.Bytes(total.Memory().Value())}
	return nil
}

// readEvents returns the newest first, and sets LastTimestamp in all.
func readEvents(ctx context.Context, api *kube.Client, involvedObjects []corev1.ObjectReference) (events []corev1.Event, _ error) {
	found, errs := make([]corev1.EventList, len(involvedObjects)), make([]error, len(involvedObjects))
	var reading sync.WaitGroup
	for i, object := range involvedObjects {
		reading.Go(func() {
			errs[i] = api.List(ctx, &found[i], client.InNamespace(object.Namespace), client.MatchingFields{"involvedObject.kind": object.Kind, "involvedObject.name": object.Name})
		})
	}
	reading.Wait()
	for _, list := range found {
		for _, event := range list.Items {
			event.LastTimestamp = cmp.Or(event.LastTimestamp, event.CreationTimestamp)
			events = append(events, event)
		}
	}
	slices.SortStableFunc(events, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	return truncate(events, maxEvents).Items, cmp.Or(errs...)
}

// changes are the latest entries of yurtadm history, the newest first.
type changes struct {
	Entries []history.Entry
	Err     error
}

func (changes) template() string { return "history" }

func (s *server) readHistory(r *http.Request, _ *snapshot) page {
	ctx, cancel := context.WithTimeout(r.Context(), detailsTimeout)
	defer cancel()
	all, err := history.Read(ctx, s.cluster.API)
	pool := r.FormValue("pool")
	entries := lists.Filter(all, func(e history.Entry) bool { return pool == "" || e.MayAffect(pool) })
	slices.Reverse(entries)
	return changes{truncate(entries, maxChanges).Items, err}
}
