//go:build e2e

package objects

import (
	"context"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage"
	"helm.sh/helm/v4/pkg/storage/driver"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// chartCluster is a real control plane without nodes, for the chart in testdata/shop.
type chartCluster struct {
	*testing.T
	cluster *kwok.Cluster
	session *session.Session
	// namespace is where the chart is installed.
	namespace string
	// current is what the last successful apply installed.
	current *state.Desired

	mu sync.Mutex
	// hooks are the names of the hook pods that have ended.
	hooks []string
}

func newChartCluster(t *testing.T, namespace string) *chartCluster {
	cluster, err := kwok.Start(t.Context(), kwok.Options{WithoutAddon: true})
	require.NoError(t, err)
	c := &chartCluster{T: t, cluster: cluster, namespace: namespace}
	var kubelet sync.WaitGroup
	kubelet.Go(c.endHooks)
	t.Cleanup(func() {
		kubelet.Wait()
		cluster.Stop()
		require.NoError(t, os.RemoveAll(cluster.Dir))
	})
	c.openSession()
	spec := &clusterfile.Cluster{Name: "shops", Hosts: []clusterfile.Host{{Address: "cp1", ControlPlane: true}}}
	spec.Default()
	require.NoError(t, c.session.StoreRecord(t.Context(), &state.Record{Spec: spec, HostEntries: []state.HostEntry{{Address: "cp1", Node: "cp1", IP: netip.MustParseAddr("10.0.0.11")}},
		Image: state.ImageRef{Root: c.build("", nil).Image.Root}}))
	return c
}

func (c *chartCluster) openSession() {
	var err error
	c.session, err = session.Open(c.Context(), session.Home(c.TempDir()), session.ClusterSelection{Kubeconfig: c.cluster.Kubeconfig}, ui.NewProgress(c.Output(), ui.Options{}))
	require.NoError(c, err)
}

// endHooks takes the place of a kubelet: it ends each hook's pod in the phase that the pod's annotation names.
func (c *chartCluster) endHooks() {
	for ; c.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
		var pods corev1.PodList
		_ = c.cluster.List(c.Context(), &pods) // The next round tries again.
		for _, pod := range pods.Items {
			if result := corev1.PodPhase(pod.Annotations["result"]); result != "" && pod.Status.Phase != result {
				c.mu.Lock()
				if pod.Status.Phase = result; c.cluster.Status().Update(c.Context(), &pod) == nil {
					c.hooks = append(c.hooks, pod.Name)
				}
				c.mu.Unlock()
			}
		}
	}
}

// takeHooks returns the hooks that have ended since the last call.
func (c *chartCluster) takeHooks() (hooks []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hooks, c.hooks = c.hooks, nil
	return hooks
}

// build returns an image with the chart, more files and a values file. The paths in more are relative to the chart.
func (c *chartCluster) build(values string, more imagetest.Files) *state.Desired {
	files := imagetest.Files{"program": "", "values.yaml": values, "Kubefile": "FROM scratch\nCONTAINER example.com/shop:1 program\n" +
		"APP --namespace=" + c.namespace + " --values=values.yaml shop local://shop\nLAUNCH shop"}
	testdata := os.DirFS("testdata")
	require.NoError(c, fs.WalkDir(testdata, "shop", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(testdata, name)
		files[name] = string(data)
		return err
	}))
	for name, text := range more {
		files[path.Join("shop", name)] = text
	}
	built := imagetest.Build(c, files.Options(c))
	return &state.Desired{Image: built.Image, Blobs: built.Blobs}
}

func (c *chartCluster) load(desired *state.Desired) *Applications {
	desired.Record = c.session.StoredRecord
	commandHost := &session.Host{Host: state.Host{Observed: state.ObservedHost{Facts: &host.Facts{Arch: "amd64"}}}}
	const reinstall = true
	builder := Builder{Session: c.session, Desired: desired}
	applications, _, err := builder.LoadApplications(c.Context(), commandHost, reinstall)
	require.NoError(c, err)
	return applications
}

func (c *chartCluster) plan(desired *state.Desired, force bool) (*steps.Plan, error) {
	if c.current != nil {
		c.current.Record = c.session.StoredRecord
	}
	p, applications := steps.NewPlan("shops"), c.load(desired)
	applications.PlanHelmAdoptionOfChangedCharts(c.Context(), p, c.current)
	return p, applications.Plan(c.Context(), p, ApplyOptions{Current: c.current, ForceConflicts: force})
}

func (c *chartCluster) tryApply(ctx context.Context, desired *state.Desired) error {
	p, err := c.plan(desired, true)
	require.NoError(c, err)
	return p.Run(ctx, c.session.Out)
}

// apply requires a plan with these changes, runs it, and requires that no change is left.
func (c *chartCluster) apply(desired *state.Desired, want ...stepid.ID) {
	c.Helper()
	p, err := c.plan(desired, true)
	require.NoError(c, err)
	require.Equal(c, want, lists.Map(p.Summary.Changes, func(change plan.Change) stepid.ID { return change.ID }), "%+v", p.Summary.Changes)
	require.NoError(c, p.Run(c.Context(), c.session.Out))
	c.current = desired
	p, err = c.plan(desired, false)
	require.NoError(c, err)
	require.Empty(c, p.Summary.Changes)
	require.Empty(c, p.Summary.Notes)
}

// helm runs the helm program.
func (c *chartCluster) helm(input string, args ...string) string {
	c.Helper()
	program, err := exec.CommandContext(c.Context(), "../../../../../scripts/tool.sh", "helm").Output()
	require.NoError(c, err)
	helm := exec.CommandContext(c.Context(), strings.TrimSpace(string(program)), append(args, "--kubeconfig", c.cluster.Kubeconfig, "--namespace", c.namespace)...)
	helm.Env, helm.Stdin, helm.Stderr = []string{"HOME=" + c.TempDir()}, strings.NewReader(input), c.Output()
	out, err := helm.Output()
	require.NoError(c, err)
	return string(out)
}

// setReleaseStatus changes the latest revision, as a killed program leaves it.
func (c *chartCluster) setReleaseStatus(status common.Status) {
	secrets := storage.Init(driver.NewSecrets(kubernetes.NewForConfigOrDie(c.cluster.Config).CoreV1().Secrets(c.namespace)))
	last, err := secrets.Last("shop")
	require.NoError(c, err)
	last.(*release.Release).SetStatus(status, "")
	require.NoError(c, secrets.Update(last))
}

// get returns an object, or nil if it does not exist.
func (c *chartCluster) get(apiVersion, kind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	err := c.cluster.Get(c.Context(), client.ObjectKey{Namespace: c.namespace, Name: name}, object)
	if require.NoError(c, client.IgnoreNotFound(err)); err != nil {
		return nil
	}
	return object
}

func (c *chartCluster) password() string {
	var secret corev1.Secret
	require.NoError(c, c.cluster.Get(c.Context(), client.ObjectKey{Namespace: c.namespace, Name: "db"}, &secret))
	require.Len(c, secret.Data["password"], 20)
	return string(secret.Data["password"])
}
