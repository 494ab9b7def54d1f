package pools

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

func templateWith(image string) *corev1.PodTemplateSpec {
	return &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: image}}}}
}

func programsTemplate(t *testing.T, blobs ...v1.Descriptor) *corev1.PodTemplateSpec {
	files := lists.Map(blobs, func(blob v1.Descriptor) image.File { return image.File{Digest: blob.Digest, Blob: blob} })
	text, err := json.Marshal(release.MultiArch{Format: release.Format, Files: map[string][]image.File{"amd64": files}})
	require.NoError(t, err)
	return &corev1.PodTemplateSpec{Spec: corev1.PodSpec{PriorityClassName: "system-node-critical", InitContainers: []corev1.Container{{
		Image: "yurt-node:1", Command: []string{"yurt-node", "stage", "--attempt=1"}, Env: []corev1.EnvVar{{Name: release.EnvVar, Value: string(text)}},
	}}}}
}

func updatesIn(daemon string, from, to *corev1.PodTemplateSpec, pools ...string) []*poolUpdate {
	c := &classChange{replacesPods: true, oldTemplate: from, newTemplate: to}
	return lists.Map(pools, func(pool string) *poolUpdate {
		return &poolUpdate{pool: daemons.Pool{Name: pool}, daemon: daemons.NewReference(metav1.NamespaceSystem, daemon), classChange: c}
	})
}

func TestAPoolStagesOneVersionOfEachDaemon(t *testing.T) {
	api := fake.NewClientBuilder().Build()
	stageImage := func(daemon, image string, pools ...string) []string {
		_, err := startStaging(t.Context(), api, updatesIn(daemon, nil, templateWith(image), pools...), "pause")
		require.NoError(t, err)
		var list appsv1.DaemonSetList
		require.NoError(t, api.List(t.Context(), &list))
		return lists.Map(list.Items, func(set appsv1.DaemonSet) string {
			return set.Spec.Template.Spec.Volumes[0].Image.Reference + " " + strings.Join(stagingSet{&set}.pools(), ",")
		})
	}
	stageImage("cni", "cni:2", "a")
	stageImage("agent", "agent:2", "b")
	require.ElementsMatch(t, []string{"cni:2 a", "agent:2 a,b"}, stageImage("agent", "agent:2", "a"))
	require.ElementsMatch(t, []string{"cni:2 a", "agent:2 b", "agent:3 a"}, stageImage("agent", "agent:3", "a"))
	require.ElementsMatch(t, []string{"cni:2 a", "agent:3 a,b"}, stageImage("agent", "agent:3", "b"))
}

func TestStagingPodsRunNoDaemonAndRequestNoSwitch(t *testing.T) {
	agent := templateWith("agent:2")
	agent.Spec.InitContainers = []corev1.Container{{Image: "migrate:2"}}
	set, err := newStagingSet(updatesIn("agent", nil, agent, "a")[0], "pause")
	require.NoError(t, err)
	spec := set.Spec.Template.Spec
	require.Empty(t, spec.InitContainers)
	require.Equal(t, []string{"pause"}, lists.Map(spec.Containers, func(c corev1.Container) string { return c.Image }))
	require.Equal(t, []string{"agent:2 IfNotPresent", "migrate:2 IfNotPresent"},
		lists.Map(spec.Volumes, func(v corev1.Volume) string { return v.Image.Reference + " " + string(v.Image.PullPolicy) }))

	programs := programsTemplate(t)
	set, err = newStagingSet(updatesIn(nodeconfig.ProgramsDaemon, nil, programs, "a")[0], "pause")
	require.NoError(t, err)
	require.Equal(t, []string{nodeconfig.YurtNodePath, "stage", "--download-only"}, set.Spec.Template.Spec.InitContainers[0].Command)
	require.Empty(t, set.Spec.Template.Spec.PriorityClassName)
	require.Equal(t, programsTemplate(t), programs, "the upgrade's own template must not change")
}

func newNode(name, site string, ready corev1.ConditionStatus) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{nodeconfig.SiteLabel: site, corev1.LabelArchStable: "amd64"}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}
}

func TestStagingProgressTellsOfflineNodesFromFailingOnes(t *testing.T) {
	on := func(node string, status corev1.PodStatus) corev1.Pod {
		return corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, Status: status}
	}
	running, crashed := corev1.PodStatus{Phase: corev1.PodRunning}, corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "unknown flag: --download-only"}},
	}}}
	nodes := []corev1.Node{newNode("done", "", "True"), newNode("slow", "", "True"), newNode("old", "", "True"), newNode("away", "", "Unknown"), newNode("left", "", "Unknown")}
	pods := []corev1.Pod{
		on("done", running), on("slow", running), on("slow", corev1.PodStatus{}),
		on("old", crashed), on("left", running),
	}
	const allPodsExist = true
	progress := newStagingProgress(nodes, pods, allPodsExist)
	require.Equal(t, "Downloaded on 2 of 5 nodes; downloading: slow; offline: away.", progress.String())
	require.Len(t, progress.failures, 1)
	require.Contains(t, progress.failures[0], "node old: the image's yurt-node is too old")
	require.Empty(t, newStagingProgress(nodes, nil, !allPodsExist).done, "the pods may not exist yet")
}

func TestTheEstimateCountsNewBlobsOnceForASiteAndFoldsEqualSites(t *testing.T) {
	blobs := image.MemoryBlobs{}
	sized := func(name string, mebibytes int64) v1.Descriptor {
		return v1.Descriptor{Digest: blobs.Add("", []byte(name)).Digest, Size: mebibytes << 20}
	}
	imageOf := func(layers ...v1.Descriptor) *corev1.PodTemplateSpec {
		manifest, err := image.AddJSON(blobs, types.OCIManifestSchema1, v1.Manifest{Config: sized("config", 0), Layers: layers})
		require.NoError(t, err)
		other := sized("absent", 1)
		manifest.Platform, other.Platform = &v1.Platform{Architecture: "amd64"}, &v1.Platform{Architecture: "arm64"}
		index, err := image.AddIndex(blobs, []v1.Descriptor{manifest, other})
		require.NoError(t, err)
		return templateWith("agent:1@" + index.Digest.String())
	}
	base, kubelet := sized("base", 50), sized("kubelet", 30)
	agent := updatesIn("agent", imageOf(base, sized("v1", 1)), imageOf(base, sized("v2", 2)), "any")
	programs := updatesIn("programs", programsTemplate(t, kubelet), programsTemplate(t, kubelet, sized("runc", 4)), "any")
	plans := []poolPlan{
		{updates: append(programs, agent...), nodes: []corev1.Node{newNode("big1", "big", "True"), newNode("big2", "big", "True")}},
		{updates: append(updatesIn("logs", nil, templateWith("logs:2"), "any"), agent...), nodes: []corev1.Node{newNode("cloud1", "", "True")}},
	}
	for i := range 2000 {
		site := fmt.Sprintf("s%04d", i)
		plans = append(plans, poolPlan{updates: agent, nodes: []corev1.Node{newNode(site+"a", site, "True"), newNode(site+"b", site, "True")}})
	}
	require.Equal(t, []string{
		"Site big will download at most 6 MiB.",
		"2000 sites will download at most 2 MiB each: s0000, s0001, s0002, s0003, s0004, s0005, s0006, s0007 and 1992 more.",
		"Node cloud1 will download at most 2 MiB.",
		"In total that is at most 3.9 GiB.",
		"A site's figure assumes that its nodes share their downloads.",
		"Not counted, because their size is unknown: logs:2.",
	}, estimateDownloads(t.Context(), newContentReader(blobs), plans).describe())
}
