package poolruns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/script"
)

// Summary is a run in the output of commands.
type Summary struct {
	Name      string     `json:"name"`
	Created   time.Time  `json:"created"`
	Script    string     `json:"script"`
	Reboot    bool       `json:"reboot"`
	Pools     []string   `json:"pools"`
	Phase     apps.Phase `json:"phase"`
	Message   string     `json:"message"`
	Desired   int32      `json:"desired"`
	Succeeded int32      `json:"succeeded"`
	Failed    int32      `json:"failed"`
	Offline   int32      `json:"offline"`
}

// Summarize returns a run's summary.
func Summarize(run apps.PoolRun) Summary {
	return Summary{
		Name: run.Name, Created: run.CreationTimestamp.UTC(), Script: run.Spec.Script.Name, Reboot: run.Spec.Script.Reboot, Pools: run.Spec.Pools,
		Phase: run.Status.Phase, Message: run.Status.Message,
		Desired: run.Status.Desired, Succeeded: run.Status.Succeeded, Failed: run.Status.Failed, Offline: run.Status.Offline,
	}
}

// Details is a run with the nodes on which it has started, failed ones first.
type Details struct {
	Summary
	Nodes []NodeResult `json:"nodes"`
	// OutputError is why the nodes have no output, such as a missing permission.
	OutputError string `json:"outputError,omitempty"`
}

// NodeResult is a run's progress on one node.
type NodeResult struct {
	Node       string            `json:"node"`
	Pool       string            `json:"pool"`
	Phase      apps.NodeRunPhase `json:"phase"`
	Since      time.Time         `json:"since"`
	ExitStatus *int32            `json:"exitStatus"`
	Message    string            `json:"message"`
	Output     string            `json:"output"`
}

// List returns the runs, oldest first.
func List(ctx context.Context, s *session.Session) ([]apps.PoolRun, error) {
	var all apps.PoolRunList
	err := s.API.List(ctx, &all)
	if kube.IsNotFoundOrNoMatch(err) {
		return nil, errors.New("this cluster's daemon controller cannot run scripts\nrun yurtadm upgrade --all with an image from this yurtadm version")
	}
	slices.SortStableFunc(all.Items, func(a, b apps.PoolRun) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return all.Items, err
}

func get(ctx context.Context, s *session.Session, name string) (*apps.PoolRun, error) {
	run := &apps.PoolRun{}
	err := s.API.Get(ctx, client.ObjectKey{Name: name}, run)
	if kube.IsNotFoundOrNoMatch(err) {
		return nil, fmt.Errorf("run %q not found\nlist the runs with yurtadm pool runs list", name)
	}
	return run, err
}

func readSecret(ctx context.Context, s *session.Session, run *apps.PoolRun) (script.Script, error) {
	var secret corev1.Secret
	if err := s.API.Get(ctx, client.ObjectKey{Namespace: apps.PoolRunNamespace, Name: run.Name}, &secret); err != nil {
		return script.Script{}, fmt.Errorf("read the Secret %s/%s: %w", apps.PoolRunNamespace, run.Name, err)
	}
	content := script.Script{Text: secret.Data[script.TextEntry], EncryptionKey: secret.Data[script.EncryptionKeyEntry]}
	return content, content.Verify(run.Spec.Script.Digest)
}

// Read returns a run's results on all nodes, or on one if node is set.
func Read(ctx context.Context, s *session.Session, name, node string) (Details, error) {
	run, err := get(ctx, s, name)
	if err != nil {
		return Details{}, err
	}
	var started apps.NodeRunList
	if node == "" {
		err = s.API.List(ctx, &started, client.MatchingLabels{apps.PoolRunLabel: name})
	} else {
		started.Items = make([]apps.NodeRun, 1)
		if err = s.API.Get(ctx, client.ObjectKey{Name: run.NodeRunName(node)}, &started.Items[0]); apierrors.IsNotFound(err) {
			err = fmt.Errorf("%s has not started on node %q\nsee yurtadm pool runs show %[1]s", name, node)
		}
	}
	if err != nil {
		return Details{}, err
	}
	details := Details{Summary: Summarize(*run), Nodes: []NodeResult{}}
	content, secretErr := readSecret(ctx, s, run)
	if secretErr != nil {
		details.OutputError = secretErr.Error()
	}
	for _, nodeRun := range started.Items {
		status := nodeRun.Status
		result := NodeResult{Node: status.Node, Pool: status.Pool, Phase: status.Phase, Since: status.Since.UTC(), ExitStatus: status.ExitStatus, Message: status.Message}
		if secretErr == nil && len(status.Output) > 0 {
			output, err := content.Decrypt(status.Output)
			if result.Output = string(output); err != nil {
				result.Output = "(the node's output is corrupt)"
			}
		}
		details.Nodes = append(details.Nodes, result)
	}
	slices.SortFunc(details.Nodes, func(a, b NodeResult) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Node, b.Node))
	})
	return details, nil
}

func (r NodeResult) rank() int {
	return slices.Index([]bool{r.Phase == apps.NodeRunFailed, r.Phase.IsActive(), true}, true)
}
