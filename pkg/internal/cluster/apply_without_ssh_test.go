//go:build e2e

package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"debug/elf"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/addon"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/pools"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/relay"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
	"github.com/yurtadm/yurtadm/test/kwok"
)

// fakeManagement is a management API that keeps its image store in memory, and authorizes everything.
type fakeManagement struct {
	mu      sync.Mutex
	blobs   map[v1.Hash][]byte
	index   []byte
	backups int
	// images tell it which blobs an upload has.
	images image.UnionBlobs
}

func (m *fakeManagement) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	w.Header().Set(nodeconfig.ManagementHeader, "1")
	path := strings.TrimPrefix(r.URL.Path, nodeconfig.ManagementPath)
	digest, notBlob := v1.NewHash(strings.TrimPrefix(path, management.BlobsPath))
	switch {
	case notBlob == nil && r.Method == http.MethodPatch:
		m.blobs[digest] = body
	case notBlob == nil && m.blobs[digest] == nil:
		w.WriteHeader(http.StatusNotFound)
	case notBlob == nil:
		_, _ = w.Write(m.blobs[digest])
	case path == management.UploadsPath:
		var upload management.Upload
		var status management.UploadStatus
		_ = json.Unmarshal(body, &upload)
		blobs, _ := image.Walk(r.Context(), m.images, upload.Roots()...)
		for _, blob := range lists.Filter(blobs, func(blob v1.Descriptor) bool { return m.blobs[blob.Digest] == nil }) {
			status.Missing = append(status.Missing, management.MissingBlob{Blob: blob})
		}
		_ = json.NewEncoder(w).Encode(status)
	case path == management.BackupsPath:
		m.backups++
		_ = json.NewEncoder(w).Encode(management.Backup{Name: "before", Node: "plane"})
	case path == management.IndexPath && r.Method == http.MethodPut:
		var update management.IndexUpdate
		_ = json.Unmarshal(body, &update)
		m.index = update.Index.Data
		fallthrough
	default:
		_ = json.NewEncoder(w).Encode(management.Index{Data: m.index, IsReplicated: true})
	}
}

// pipeline runs commands as a CI pipeline does, against a real API server and daemon controller without hosts.
type pipeline struct {
	*testing.T
	cluster    *kwok.Cluster
	management *fakeManagement
	kubeconfig string
	// archives holds the path of each image, by name.
	archives map[string]string
	// sshPort is the control plane's. Its listener counts the connections in sshLogins, and closes them.
	sshPort   int
	sshLogins atomic.Int32
}

const (
	pipelineCAHash = "sha256:0000000000000000000000000000000000000000000000000000000000000001"
	pipelineFile   = `apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata: {name: shops, generation: 1, caCertHash: "` + pipelineCAHash + `"}
spec:
  image: v1.tar
  ssh: {port: SSH_PORT, config: none}
  hosts:
  - {ips: [127.0.0.1], roles: [master]}
  - {ips: [127.0.0.2], roles: [node], pool: a}
  - {ips: [127.0.0.3], roles: [node], pool: b}
  pools:
  - {name: a}
  - {name: b}
`
)

func buildInstallableImage(t *testing.T, agent, kubelet string) *source.ClusterImage {
	files := imagetest.Files{
		"bin/kubelet": imagetest.Program(elf.EM_X86_64, kubelet), "agent": imagetest.Program(elf.EM_X86_64, agent), "other": imagetest.Program(elf.EM_X86_64, ""),
		"agent.yaml": `{apiVersion: apps.yurtadm.io/v1alpha1, kind: UnitedDaemonSet, metadata: {name: agent, namespace: kube-system}, spec: {
 strategy: {prePull: false, waves: [{upTo: 100%, soak: 0s}]}, template: {spec: {containers: [{name: agent, image: "example.com/agent:` + agent + `"}]}}}}`,
		"Kubefile": "FROM scratch\nKUBERNETES v1.36.8\nLABEL " + release.HostSettingsLabel + "=1\nCOPY bin/* /usr/local/bin/\nCONTAINER example.com/agent:" + agent + " agent\nDAEMON agent.yaml\n",
	}
	for name := range strings.FieldsSeq("yurt-node containerd containerd-shim-runc-v2 ctr runc konnectivity-agent yurthub kubeadm konnectivity-server") {
		files["bin/"+name] = files["other"]
	}
	for _, repository := range append(state.StaticPodImages(), state.SandboxImage, state.YurtNodeImage) {
		files["Kubefile"] += "CONTAINER " + repository + ":3.6.0 other\n"
	}
	return imagetest.Build(t, files.Options(t))
}

func newPipeline(t *testing.T) *pipeline {
	ctx := t.Context()
	cluster, err := kwok.Start(ctx, kwok.Options{})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		require.NoError(t, os.RemoveAll(cluster.Dir))
	})
	// The controller runs as a process here, so apply would wait forever for its Deployment's pods.
	require.NoError(t, cluster.Delete(ctx, &appsv1.Deployment{ObjectMeta: render.KubeSystemMeta(addon.Name)}))
	p := &pipeline{T: t, cluster: cluster, management: &fakeManagement{blobs: map[v1.Hash][]byte{}}, archives: map[string]string{}}
	images := map[string]*source.ClusterImage{"v1": buildInstallableImage(t, "1", ""), "v2": buildInstallableImage(t, "2", ""), "kubelet": buildInstallableImage(t, "1", "new")}
	for name, img := range images {
		p.archives[name], p.management.images = imagetest.Save(t, img), append(p.management.images, img.Blobs)
	}
	p.serveManagement(images["v1"])
	p.refuseLogins()

	spec := p.checkOut(pipelineFile)
	spec.Default()
	record := &state.Record{Spec: spec, Image: state.NewImageRef(images["v1"].Image)}
	for i, node := range []string{"plane", "a", "b"} {
		h := spec.Hosts[i]
		record.HostEntries = append(record.HostEntries, state.HostEntry{Address: h.Address, Node: node, IP: netip.MustParseAddr(h.Address)})
		require.NoError(t, cluster.Join(ctx, nil, node))
		reported := client.RawPatch(types.MergePatchType, []byte(`{"status": {"nodeInfo": {"kubeletVersion": "v1.36.8", "architecture": "amd64"}}}`))
		require.NoError(t, cluster.Status().Patch(ctx, new(p.node(node)), reported))
	}
	s := p.open(session.Home(t.TempDir()), io.Discard)
	s.Cluster.CACertHash = pipelineCAHash
	require.NoError(t, s.Close(s.StoreRecord(ctx, record)))
	return p
}

func (p *pipeline) serveManagement(installed *source.ClusterImage) {
	blobs, err := image.Walk(p.Context(), installed.Blobs, installed.Image.Root)
	require.NoError(p, err)
	for _, blob := range blobs {
		p.management.blobs[blob.Digest], err = image.ReadBlob(p.Context(), installed.Blobs, blob)
		require.NoError(p, err)
	}
	index := store.Newest() // An empty index.
	index.AddClusterImage(store.ClusterImage{Name: installed.Image.Name, Root: state.NewImageRef(installed.Image).Root})
	p.management.index, err = index.Marshal()
	require.NoError(p, err)

	certificate, key, err := cert.GenerateSelfSignedCertKey(nodeconfig.ControlPlaneServerName, nil, nil)
	require.NoError(p, err)
	pair, err := tls.X509KeyPair(certificate, key)
	require.NoError(p, err)
	// The management API's port follows from the API server's. On another loopback address, it is certain to be free.
	apiServer, err := nodeconfig.ParseEndpoint(strings.TrimPrefix(p.cluster.Config.Host, "https://"))
	require.NoError(p, err)
	front := nodeconfig.Endpoint{Host: "127.0.1.17", Port: apiServer.Port}
	forwarded, err := net.Listen("tcp", front.String())
	require.NoError(p, err)
	p.Cleanup(func() { forwarded.Close() })
	go relay.Accept(p.Context(), forwarded, nodetest.Log(), func(from net.Conn) {
		if to, err := net.Dial("tcp", apiServer.String()); err == nil {
			relay.CopyBothWays(p.Context(), from, to)
		}
	})
	listener, err := net.Listen("tcp", front.ImageStoreEndpoint().String())
	require.NoError(p, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: p.management}, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}}
	server.StartTLS()
	p.Cleanup(server.Close)

	kubeconfig, err := clientcmd.LoadFromFile(p.cluster.Kubeconfig)
	require.NoError(p, err)
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server, cluster.TLSServerName = "https://"+front.String(), apiServer.Host
		cluster.CertificateAuthorityData = append(cluster.CertificateAuthorityData, certificate...)
	}
	p.kubeconfig = filepath.Join(p.TempDir(), "kubeconfig")
	require.NoError(p, clientcmd.WriteToFile(*kubeconfig, p.kubeconfig))
}

func (p *pipeline) refuseLogins() {
	p.Setenv("HOME", p.TempDir())
	p.Setenv("SSH_AUTH_SOCK", "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(p, err)
	p.Cleanup(func() { listener.Close() })
	p.sshPort = int(netip.MustParseAddrPort(listener.Addr().String()).Port())
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			p.sshLogins.Add(1)
			conn.Close()
		}
	}()
}

func (p *pipeline) open(home session.Home, out io.Writer) *session.Session {
	s, err := session.Open(p.Context(), home, session.ClusterSelection{Kubeconfig: p.kubeconfig}, ui.NewProgress(out, ui.Options{}))
	require.NoError(p, err)
	return s
}

// checkOut reads a Clusterfile from a new directory, as each job of a pipeline does.
func (p *pipeline) checkOut(text string) *clusterfile.Cluster {
	dir := imagetest.Files{"Clusterfile": strings.Replace(text, "SSH_PORT", strconv.Itoa(p.sshPort), 1)}.Write(p)
	for name, path := range p.archives {
		require.NoError(p, os.Link(path, filepath.Join(dir, name+".tar")))
	}
	spec, _, err := clusterfile.Load(filepath.Join(dir, "Clusterfile"))
	require.NoError(p, err)
	return spec
}

// run runs a command with an empty home directory, which must stay empty.
func (p *pipeline) run(o ApplyOptions, command func(session.Home, ApplyOptions, io.Writer) error) (shown *plan.Summary, output string, err error) {
	home, out := p.TempDir(), &bytes.Buffer{}
	o.Confirm = func(summary *plan.Summary) error {
		shown = summary
		return nil
	}
	err = command(session.Home(home), o, out)
	p.Logf("%v\n%s%v", shown, out, err)
	saved, readErr := os.ReadDir(home)
	require.NoError(p, readErr)
	require.Empty(p, saved)
	return shown, out.String(), err
}

func (p *pipeline) try(text string, o ApplyOptions) (*plan.Summary, string, error) {
	o.Kubeconfig = p.kubeconfig
	return p.run(o, func(home session.Home, o ApplyOptions, out io.Writer) error {
		_, err := Apply(p.Context(), home, p.checkOut(text), o, ui.NewProgress(out, ui.Options{}))
		return err
	})
}

func (p *pipeline) upgradeAll(name string, o ApplyOptions) (*plan.Summary, string, error) {
	return p.run(o, func(home session.Home, o ApplyOptions, out io.Writer) error {
		s := p.open(home, out)
		return s.Close(UpgradeAll(p.Context(), s, o, pools.UpgradeOptions{Image: p.archives[name]}))
	})
}

// apply requires that a file is applied, and that nothing is left to do.
func (p *pipeline) apply(text string, o ApplyOptions) {
	p.Helper()
	shown, out, err := p.try(text, o)
	require.NoError(p, err)
	want := `The API objects of cluster shops are up to date%s\. The hosts were not checked\.`
	if strings.Contains(shown.String(), "create missing UnitedDaemonSet") { // Their first pods may still be starting.
		require.Regexp(p, fmt.Sprintf(want, `(, except for \d unfinished rollouts? \(.*\))?`), out)
	} else {
		require.Regexp(p, fmt.Sprintf(want, ""), out)
	}
	summary, _, err := p.try(text, ApplyOptions{DryRun: true, Prune: o.Prune})
	require.NoError(p, err)
	require.False(p, summary.HasDifferences())
	require.Contains(p, summary.String(), "the hosts were not checked")
}

func (p *pipeline) record() *state.Record {
	s := p.open("", io.Discard)
	require.NoError(p, s.Close(nil))
	return s.StoredRecord
}

// requireRefused requires that a dry run lists these steps as needing SSH, and that a real run changes nothing.
func (p *pipeline) requireRefused(text string, o ApplyOptions, ids ...stepid.ID) {
	p.Helper()
	before := p.record()
	_, _, refusal := p.try(text, o)
	require.ErrorContains(p, refusal, "These changes need SSH. Nothing was changed.")
	require.True(p, before.Equal(p.record()))
	o.DryRun = true
	summary, _, err := p.try(text, o)
	require.NoError(p, err)
	got := map[stepid.ID]bool{}
	for _, change := range lists.Filter(summary.Changes, func(c plan.Change) bool { return c.Needs == plan.NeedsSSH }) {
		require.ErrorContains(p, refusal, change.Action)
		got[change.ID] = true
	}
	require.Len(p, got, len(ids))
	for _, id := range ids {
		require.Contains(p, got, id)
	}
}

// awaitAgents waits for the versions of the daemon on the nodes plane, a and b.
func (p *pipeline) awaitAgents(versions ...string) {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), time.Minute)
	defer cancel()
	require.NoError(p, p.cluster.Await(ctx, "the agents", func() error {
		var pods corev1.PodList
		err, running := p.cluster.List(ctx, &pods, client.HasLabels{apps.DaemonLabel}), map[string]string{}
		for _, pod := range lists.Filter(pods.Items, func(pod corev1.Pod) bool { return kwok.PodReady(&pod) }) {
			running[pod.Spec.NodeName] = pod.Spec.Containers[0].Image
		}
		for i, node := range []string{"plane", "a", "b"} {
			if err == nil && !strings.HasPrefix(running[node], "example.com/agent:"+versions[i]) {
				err = fmt.Errorf("%s runs %q", node, running[node])
			}
		}
		return err
	}))
}

func (p *pipeline) node(name string) (node corev1.Node) {
	require.NoError(p, p.cluster.Get(p.Context(), client.ObjectKey{Name: name}, &node))
	return node
}

// createControlPlaneObjects creates what only a control plane can restore.
func (p *pipeline) createControlPlaneObjects() {
	require.NoError(p, p.cluster.Create(p.Context(), render.RevokedNodes()))
	for _, object := range render.ObjectsOf(render.KubeadmObjects()) {
		if strings.HasSuffix(object.GetKind(), "Binding") {
			require.NoError(p, unstructured.SetNestedStringMap(object.Object, map[string]string{"kind": "ClusterRole", "name": "none"}, "roleRef"))
		}
		require.NoError(p, p.cluster.Create(p.Context(), object))
	}
}

func TestAPipelineAppliesCommitsAndRevertsWithoutSSH(t *testing.T) {
	p, prune := newPipeline(t), ApplyOptions{Prune: true}
	edit := func(oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(pipelineFile) }

	t.Log("Deleted objects are repaired, unless a control plane has to restore them.")
	p.requireRefused(pipelineFile, ApplyOptions{}, stepid.RestoreRevokedNodes, stepid.CreateMissingObject)
	p.createControlPlaneObjects()
	p.apply(pipelineFile, ApplyOptions{})
	p.awaitAgents("1", "1", "1")

	t.Log("A file of another cluster is refused.")
	for _, other := range []string{edit("name: shops", "name: staging"), edit("0001", "0002")} {
		_, _, err := p.try(other, ApplyOptions{})
		require.ErrorContains(t, err, "Clusterfile:1: this file is for cluster ")
	}

	t.Log("Pools, pins, labels and taints change, and change back.")
	p.apply(edit("[master]", "[master], labels: {rack: one}", "pool: b", "pool: c, taints: [till:NoSchedule]", "{name: a}", "{name: a, site: market, image: v2.tar}"), prune)
	p.awaitAgents("1", "2", "1")
	require.Equal(t, "one", p.node("plane").Labels["rack"])
	require.Equal(t, "c", p.node("b").Labels[openyurt.NodePoolLabel])
	require.Len(t, p.node("b").Spec.Taints, 1)
	p.apply(pipelineFile, prune)
	p.awaitAgents("1", "1", "1")
	require.NotContains(t, p.node("plane").Labels, "rack")
	require.Empty(t, p.node("b").Spec.Taints)
	require.Nil(t, p.record().Pool("c"))

	t.Log("A new image is rolled out after a backup, and reverted.")
	p.apply(edit("v1.tar", "v2.tar"), prune)
	p.awaitAgents("2", "2", "2")
	p.apply(pipelineFile, prune)
	p.awaitAgents("1", "1", "1")
	require.Equal(t, 2, p.management.backups)

	t.Log("A plan that needs SSH is refused as a whole.")
	p.requireRefused(edit("v1.tar", "kubelet.tar"), prune, stepid.UpgradeCluster, stepid.UpgradePrograms)
	p.requireRefused(edit("{name: a}", "{name: a, site: market}")+"  mtu: 1300\n", prune, stepid.ChangeSetting, stepid.UpgradePrograms)
	p.requireRefused(edit("127.0.0.3", "127.0.0.4"), prune, stepid.JoinNode, stepid.RemoveNode)
	p.requireRefused(pipelineFile+"---\nkind: Application\nspec: {cmds: [date]}\n", prune, stepid.RunCommand)
	require.Equal(t, 2, p.management.backups)

	t.Log("The CI job for a merge starts the pool waves and ends. A revert cancels them, and without one they finish.")
	merge := func(text string) {
		_, out, err := p.try(text, ApplyOptions{Prune: true, ForceConflicts: true, NoWait: true})
		require.NoError(t, err)
		require.Contains(t, out, "The hosts were not checked.")
	}
	follow := func() {
		_, err := p.cluster.Yurtadm(t.Context(), "rollout", "status", "--kubeconfig", p.kubeconfig, "--wait")
		require.NoError(t, err)
	}
	merge(edit("v1.tar", "v2.tar") + "  rollout: {poolWaves: [1, 10%, 100%], poolSoak: 1h, rollbackOnFailure: true}\n")
	p.awaitAgents("2", "2", "1")
	merge(pipelineFile)
	follow()
	p.awaitAgents("1", "1", "1")
	merge(edit("v1.tar", "v2.tar") + "  rollout: {poolWaves: [1, 100%], poolSoak: 2s}\n")
	follow()
	p.awaitAgents("2", "2", "2")
	p.apply(pipelineFile, prune)

	t.Log("upgrade --all tries SSH only if the plan needs it.")
	_, out, err := p.upgradeAll("v2", ApplyOptions{})
	require.NoError(t, err)
	require.Contains(t, out, "The hosts were not checked.")
	p.awaitAgents("2", "2", "2")
	p.apply(pipelineFile, ApplyOptions{ForceConflicts: true})
	p.awaitAgents("1", "1", "1")
	require.Zero(t, p.sshLogins.Load())
	_, _, err = p.upgradeAll("kubelet", ApplyOptions{})
	require.ErrorContains(t, err, "These changes need SSH")
	require.ErrorContains(t, err, "0 of 1 control planes are reachable")
	summary, _, err := p.upgradeAll("kubelet", ApplyOptions{DryRun: true})
	require.NoError(t, err)
	require.True(t, summary.RequiresSSH())
	require.Positive(t, p.sshLogins.Load())
}
