// Package poolruns starts, follows and changes PoolRuns, for the command line.
package poolruns

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const (
	// maxOpenRuns limits the runs that have not ended, each of which may have an object for every node.
	maxOpenRuns = 10
	// minControlPlanes is the smallest etcd cluster that keeps its quorum without one member.
	minControlPlanes  = 3
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
)

// Request describes a new run.
type Request struct {
	pools.Selection
	// Name describes Text, which is from ReadScript.
	Name    string
	Text    []byte
	Reboot  bool
	Timeout time.Duration
}

// Start creates a PoolRun and its Secret, and returns its name.
func Start(ctx context.Context, s *session.Session, request Request) (string, error) {
	if err := requirePermission(ctx, s); err != nil {
		return "", err
	}
	if err := checkUnfinishedRunLimit(ctx, s); err != nil {
		return "", err
	}
	selected, err := request.Find(ctx, s)
	if err != nil {
		return "", err
	}
	names := lists.Map(selected, func(pool daemons.Pool) string { return pool.Name })
	if err := checkPools(ctx, s, names, request.Reboot); err != nil {
		return "", err
	}
	history.NotePools(ctx, names...)
	content, waves := script.New(request.Text), poolWaves(s).Spec()
	// It stays stopped until its Secret exists. The Secret comes second, so that it never lacks an owner.
	run := &apps.PoolRun{ObjectMeta: metav1.ObjectMeta{GenerateName: "run-"}, Spec: apps.PoolRunSpec{
		Pools: names, Waves: waves.Waves, Soak: waves.Soak, Stopped: true,
		Script: apps.RunScript{Name: fmt.Sprintf("%.255s", request.Name), Digest: content.Digest(), Reboot: request.Reboot, TimeoutSeconds: int32(request.Timeout.Seconds())},
	}}
	if err := s.API.Create(ctx, run); err != nil {
		return "", fmt.Errorf("create the PoolRun: %w", err)
	}
	if err := s.API.Create(ctx, newSecret(run, content)); err != nil {
		return "", fmt.Errorf("store the script, so %s stays stopped: %w", run.Name, err)
	}
	return run.Name, edit(ctx, s, run.Name, func(run *apps.PoolRun) error {
		run.Spec.Stopped = false
		return nil
	})
}

func newSecret(run *apps.PoolRun, content script.Script) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: apps.PoolRunNamespace, Name: run.Name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: apps.GroupVersion.String(), Kind: "PoolRun", Name: run.Name, UID: run.UID}},
		},
		Type: script.SecretType, Immutable: new(true), Data: map[string][]byte{script.TextEntry: content.Text, script.EncryptionKeyEntry: content.EncryptionKey},
	}
}

// poolWaves returns those of spec.rollout. Without any, one pool still goes first.
func poolWaves(s *session.Session) rolloutpolicy.PoolWaves {
	waves := rolloutpolicy.PoolWaves{Waves: []intstr.IntOrString{intstr.FromInt32(1), intstr.FromString("10%"), intstr.FromString("100%")}}
	if s.StoredRecord != nil {
		return s.StoredRecord.Spec.PoolWaves.WithDefaults(waves)
	}
	return waves
}

// requirePermission only gives a clearer error. An admission policy enforces the permission.
func requirePermission(ctx context.Context, s *session.Session) error {
	reviewer, err := access.NewReviewer(s.API.RESTConfig())
	if err != nil {
		return err
	}
	return reviewer.Require(ctx, access.ExecOnHosts, "run scripts on hosts")
}

func checkUnfinishedRunLimit(ctx context.Context, s *session.Session) error {
	all, err := List(ctx, s)
	if open := lists.Filter(all, func(run apps.PoolRun) bool { return !run.HasEnded() && !run.Spec.Stopped }); len(open) >= maxOpenRuns {
		return failure.Refuse(fmt.Sprintf("%d runs are unfinished, which is the limit", len(open)), "find one with yurtadm pool runs list, and end it with yurtadm pool runs stop")
	}
	return err
}

func checkPools(ctx context.Context, s *session.Session, names []string, reboot bool) error {
	var nodePools openyurt.NodePoolList
	if err := s.API.List(ctx, &nodePools); err != nil {
		return err
	}
	selected, forbidden := sets.New(names...), sets.New(names...)
	for _, pool := range lists.Filter(nodePools.Items, func(pool openyurt.NodePool) bool { return pool.Annotations[nodeconfig.RemoteShellAnnotation] == "true" }) {
		forbidden.Delete(pool.Name)
	}
	if len(forbidden) > 0 {
		return failure.Refuse(fmt.Sprintf("remoteShell is off in %s: %s", ui.Count(len(forbidden), "pool"), ui.JoinTruncated(sets.List(forbidden))),
			"select other pools, set remoteShell: true for them in the Clusterfile, or run yurtadm pool create POOL --remote-shell")
	}
	var nodes metav1.PartialObjectMetadataList
	nodes.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NodeList"))
	if err := s.API.List(ctx, &nodes); err != nil {
		return err
	}
	isSelected := func(node *metav1.PartialObjectMetadata) bool {
		return selected.Has(node.Labels[openyurt.NodePoolLabel])
	}
	if lists.Find(nodes.Items, isSelected) == nil {
		return failure.Refuse("the selected pools have no nodes", "list the pools with yurtadm pool list")
	}
	controlPlanes := lists.Filter(nodes.Items, func(node metav1.PartialObjectMetadata) bool {
		return metav1.HasLabel(node.ObjectMeta, controlPlaneLabel)
	})
	if node := lists.Find(controlPlanes, isSelected); node != nil && reboot && len(controlPlanes) < minControlPlanes {
		return failure.Refuse(
			fmt.Sprintf("pool %s has the control plane %s, and with %s, etcd loses its quorum when one reboots", node.Labels[openyurt.NodePoolLabel], node.Name, ui.Count(len(controlPlanes), "control plane")),
			"run the script without --reboot, and reboot the hosts yourself when the API may be down")
	}
	return nil
}
