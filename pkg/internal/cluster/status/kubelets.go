package status

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// A kubelet is in a crash loop after crashLoopStarts starts, if none of them has run for crashLoopGap.
const (
	crashLoopStarts = 5
	crashLoopGap    = 30 * time.Second
)

// listKubeletStarts reads the Event that a kubelet posts at each start. It takes the times from the
// API server, as a node's clock may be wrong.
func (o *observed) listKubeletStarts(ctx context.Context, s *session.Session) error {
	var events corev1.EventList
	err := s.API.List(ctx, &events, client.InNamespace(metav1.NamespaceDefault), client.MatchingFields{"source": "kubelet", "reason": "Starting"})
	o.kubeletStarts = map[string][]time.Time{}
	for _, event := range events.Items {
		node := event.InvolvedObject.Name
		o.kubeletStarts[node] = append(o.kubeletStarts[node], event.CreationTimestamp.Time)
	}
	return err
}

// checkKubelets finds crash loops. Such a kubelet renews its Lease at each start, so its node stays Ready.
func (o *observed) checkKubelets() (findings []Finding) {
	for _, node := range o.nodes {
		since, starts := o.now, 0
		for _, start := range slices.Backward(slices.SortedFunc(slices.Values(o.kubeletStarts[node.Name]), time.Time.Compare)) {
			if since.Sub(start) > crashLoopGap {
				break
			}
			since, starts = start, starts+1
		}
		if starts < crashLoopStarts {
			continue
		}
		f := newNodeFinding(KubeletCrashing, &node, since, "its kubelet keeps restarting", "run journalctl -u kubelet on it")
		if !o.isPastFaultGracePeriod(since) {
			f.Severity = transient
		}
		findings = append(findings, f)
	}
	return findings
}
