//go:build e2e && linux

package managementserver

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
)

// startShops returns a cluster without the pools north and south, whose control plane has a Node and refuses SSH.
func startShops(t *testing.T) *testCluster {
	c := startCluster(t)
	ssh, err := net.Listen("tcp", c.address+":0")
	require.NoError(t, err)
	t.Cleanup(func() { ssh.Close() })
	go relay.Accept(t.Context(), ssh, nodetest.Log(), func(conn net.Conn) { conn.Close() })
	require.NoError(t, c.open(c.admin).EditRecord(t.Context(), func(r *state.Record) {
		r.Spec.Hosts[0].SSH.Port, r.ImageKey, r.Image.Name = ssh.Addr().(*net.TCPAddr).Port, "", "shop:v1"
	}))
	require.NoError(t, c.Join(t.Context(), nil, "cp1"))
	require.NoError(t, c.DeleteNodes(t.Context(), "north-1", "south-1"))
	c.succeed(c.admin, "pool", "delete", "north")
	c.succeed(c.admin, "pool", "delete", "south")
	c.createExpectedObjects()
	return c
}

// createExpectedObjects creates what init would, so that status finds no problem.
func (c *testCluster) createExpectedObjects() {
	record := c.open(c.admin).StoredRecord
	img, err := session.LoadImage(c.Context(), c.connect(c.admin), record.Image)
	require.NoError(c, err)
	expected, err := render.ExpectedObjects(&state.Desired{Record: record, Image: img.Image, Blobs: img.Blobs}, nil)
	require.NoError(c, err)
	for _, object := range render.ObjectsOf(expected) {
		if strings.HasSuffix(object.GetKind(), "Binding") && object.Object["roleRef"] == nil { // kubeadm's have only a name.
			object.Object["roleRef"] = map[string]any{"kind": "ClusterRole", "name": "none"}
		}
		assert.NoError(c, client.IgnoreAlreadyExists(c.Create(c.Context(), object)))
	}
}

// addShops adds pools of two nodes, and waits until each node runs the daemon.
func (c *testCluster) addShops(names ...string) {
	var group errgroup.Group
	group.SetLimit(8)
	for i, name := range names {
		group.Go(func() error {
			pool := &openyurt.NodePool{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"region": []string{"north", "south", "west"}[i%3]}}}
			if err := c.Create(c.Context(), pool); err != nil {
				return err
			}
			return c.Join(c.Context(), map[string]string{openyurt.NodePoolLabel: name}, name+"-1", name+"-2")
		})
	}
	require.NoError(c, group.Wait())
	agent := c.agent()
	require.NoError(c, c.Await(c.Context(), "the pods", func() error {
		if err := agent.Refresh(c.Context(), c); err != nil || int(agent.Status.Available) >= 2*len(names) && agent.Status.Phase == apps.PhaseDone {
			return err
		}
		return fmt.Errorf("%d are available", agent.Status.Available)
	}))
}

func (c *testCluster) agent() daemons.Daemon {
	all, err := daemons.List(c.Context(), c)
	require.NoError(c, err)
	return all[0]
}

func (c *testCluster) setAgent(version string, flags ...string) {
	c.succeed(c.admin, append([]string{"upgrade", "--daemon", "agent", "--set", "main=example.com/agent:" + version, "--no-wait"}, flags...)...)
}

func (c *testCluster) setAgentWaves(pool string, waves ...apps.Wave) {
	agent := c.agent()
	require.NoError(c, agent.Edit(c.Context(), c, func(d daemons.Daemon) error {
		d.EnsurePoolSubset(daemons.Pool{Name: pool}).Strategy = &apps.Strategy{Waves: waves}
		return nil
	}))
}

func TestDashboard(t *testing.T) {
	c, b, ctx := startShops(t), startBrowser(t), t.Context()
	viewer, _ := c.startDashboard(c.addUser("victor", "--role", "viewer"))
	releaser, _ := c.startDashboard(c.addUser("alice", "--role", "releaser", "--pool-selector", "region=north"))
	admin, stopAdmin := c.startDashboard(c.admin)
	readOnly, _ := c.startDashboard(c.admin, "--read-only")

	t.Log("A browser needs the token.")
	b.origin, _, _ = strings.Cut(admin, "/#")
	b.open("/")
	b.awaitText("#connection", "not logged in")
	b.do(chromedp.Navigate("about:blank"))
	b.logIn(admin)
	b.awaitText("main", "no pools yet")
	b.await(`location.hash == ""`)
	// The first argument only names the screenshots.
	b.checkPages("empty", "/", "/rollouts", "/nodes/cp1")

	t.Log("New pools appear without a reload.")
	b.open("/")
	shops := strings.Fields("oslo milan cork bergen porto galway turku naples brest malmo seville bristol aarhus valencia nantes tartu split cardiff")
	c.addShops(shops...)
	b.awaitCount("[id^=pool-].healthy", len(shops))
	c.succeed(c.admin, "pool", "create", "vienna")
	b.checkPages("empty", "/pools/vienna")
	b.checkPages("healthy", "/", "/pools/oslo", "/nodes/oslo-1")
	c.setAgentWaves("milan",
		apps.Wave{UpTo: intstr.FromInt32(1), Soak: &metav1.Duration{Duration: time.Hour}}, apps.Wave{UpTo: intstr.FromString("100%"), Soak: &metav1.Duration{}})
	c.setAgent("2", "--pool", "milan")
	b.open("/rollouts")
	b.awaitText("[id='pool:milan']", "runs 2")
	b.checkPages("healthy", "/rollouts")

	t.Log("A viewer finds the broken shop by keyboard, and is offered no action.")
	require.NoError(t, c.SetNotReady(ctx, "cork-2"))
	c.setAgent("2-crash", "--pool", "porto") // kwok puts a pod into a crash loop if its image's name has "crash".
	require.NoError(t, c.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "rebooted"}, InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: "porto-1"},
		Type: corev1.EventTypeWarning, Reason: "Rebooted", Message: "<b>the power has failed</b>",
	}))
	b.logIn(viewer)
	b.awaitText("#context", "control planes checked")
	b.awaitText("#problems", "the rollout of agent 2-crash is")
	b.awaitText("#pool-cork", "1 of 2 nodes ready")
	b.do(chromedp.KeyEvent("/\bpor")) // Unlike a keyboard, chromedp also types a key whose default is prevented.
	b.awaitCount("[id^=pool-]", 1)
	b.await(`location.search == "?q=por" && document.activeElement.name == "q"`)
	b.press("#pool-porto.problem")
	b.awaitText("#pods .problem", "")
	b.awaitText("#details", "<b>the power has failed</b>")
	b.awaitText("#details td:nth-child(2)", "s ago")
	b.awaitText("#details", "does not serve the API metrics.k8s.io")
	b.awaitCount("[data-action]", 0)
	b.open("/nodes/porto-1")
	b.press("#journal button")
	b.awaitText("#journal .problem", "permission denied")

	t.Log("A releaser approves a wave in their own region, and undoes the upgrade.")
	c.setAgentWaves("oslo",
		apps.Wave{UpTo: intstr.FromInt32(1), Soak: &metav1.Duration{}}, apps.Wave{UpTo: intstr.FromString("100%"), Soak: &metav1.Duration{}, Approval: true})
	c.setAgent("2", "--pool", "oslo")
	c.setAgent("2", "--pool-selector", "region=west", "--pool-waves", "1,50%", "--soak", "1h")
	b.open("/rollouts")
	b.awaitText("[id='pool:oslo']", "waiting for approval")
	b.awaitText("[id^=poolrollout]", "Wave 1, up to 1")
	b.logIn(readOnly)
	b.open("/rollouts")
	b.awaitCount("[data-action]", 0)
	b.logIn(admin) // The token is used, but the browser still has the key.
	b.checkPages("broken", "/", "/rollouts", "/pools/porto", "/nodes/cork-2")
	b.logIn(releaser)
	b.press("#heading a")
	// act presses an action's button in an element, confirms the expected question, and waits for the expected output.
	b.act("[id='pool:oslo']", "approve", "Approve wave 2 of agent 2 in pool oslo?", "is approved")
	b.awaitCount("[id='pool:oslo'], [id='pool:porto'] [data-action]", 0)
	b.open("/pools/oslo")
	b.awaitText("#tables", "2 (2 of 2 pods ready)")
	b.act("#heading", "undo", "pool oslo", "Rollout started")
	b.awaitText("#tables td:nth-child(3)", "1 (")

	t.Log("An administrator pauses, resumes and undoes a rollout in waves of pools.")
	b.logIn(admin)
	b.open("/rollouts")
	b.act("[id^=poolrollout]", "pause", "agent 2 in 6 pools", "is paused in 6 pools")
	b.act("[id^=poolrollout]", "resume", "agent 2 in 6 pools", "is resumed in 6 pools")
	b.act("[id^=poolrollout]", "undo", "agent 2 in 6 pools", "")
	b.awaitCount("[id^=poolrollout]", 0)
	c.startRemoteAccessLink("porto-1")
	b.open("/nodes/porto-1?unit=kubelet&lines=50")
	b.awaitText("#journal pre", "--lines=50 --unit=kubelet") // The test's journalctl prints its arguments.
	b.screenshot("journal")
	history := c.succeed(c.admin, "history")
	for _, entry := range []string{
		"alice .* rollout approve --pool oslo", "alice .* rollout undo --no-wait --pool oslo",
		"system:admin .* rollout pause --daemon default/agent --pool brest,", "system:admin .* node logs porto-1",
	} {
		require.Regexp(t, entry, history)
	}

	t.Log("The page says when its data is stale: the dashboard has stopped, or the credential is revoked.")
	stopAdmin()
	b.awaitText("#connection", "This data is stale")
	b.logIn(viewer)
	c.succeed(c.admin, "user", "remove", "victor")
	b.awaitText("main .stale", "This data is stale")
	b.screenshot("stale")
}
