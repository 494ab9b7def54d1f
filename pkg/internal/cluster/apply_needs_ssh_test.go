package cluster

import (
	"net/netip"
	"reflect"
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

const controlPlaneAddress, nodeAddress = "192.0.2.1", "192.0.2.2"

func digestOf(text string) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: host.Sum([]byte(text))} }

// smallCluster returns the state of a cluster with one control plane, and one node in the pool shop.
func smallCluster() *state.Desired {
	spec := &clusterfile.Cluster{Name: "shops", Hosts: []clusterfile.Host{{Address: controlPlaneAddress, ControlPlane: true}, {Address: nodeAddress, Pool: "shop"}}}
	spec.Default()
	files := []image.File{
		{Path: state.ProgramDir + "kubelet"}, {Path: state.ProgramDir + "yurthub", Role: image.Nodes},
		{Path: state.ProgramDir + "kubeadm", Role: image.ControlPlanes}, {Path: maintenance.Program, Role: image.ControlPlanes},
		{Path: "/etc/everywhere.conf"}, {Path: "/etc/till.conf", Role: image.Nodes},
	}
	img := &image.Image{Kubernetes: "v1.36.8", Labels: map[string]string{release.HostSettingsLabel: "1"}, Files: map[string][]image.File{"amd64": files, "arm64": slices.Clone(files)}}
	for _, repository := range append(state.StaticPodImages(), state.SandboxImage, state.YurtNodeImage, "example.com/agent") {
		img.Containers = append(img.Containers, image.ContainerImage{Name: repository + ":1", Root: v1.Descriptor{Digest: digestOf(repository)}})
	}
	return &state.Desired{Image: img, Record: &state.Record{Spec: spec, HostEntries: []state.HostEntry{
		{Address: controlPlaneAddress, Node: "plane", IP: netip.MustParseAddr(controlPlaneAddress)}, {Address: nodeAddress, Node: "till", IP: netip.MustParseAddr(nodeAddress)},
	}}}
}

func compare(current, desired *state.Desired) hostComparison {
	nodes := map[string]state.Node{"plane": {Arch: "amd64"}, "till": {Arch: "arm64"}}
	return hostComparison{current: current, desired: desired, hosts: recordedHosts(desired, nodes), fieldsShownInHostContent: specFieldsShownInHostContent()}
}

// stepsByHost lists step ids by address.
type stepsByHost map[string][]stepid.ID

func requireSSHSteps(t *testing.T, c hostComparison, want stepsByHost) {
	t.Helper()
	changes, err := c.changes()
	require.NoError(t, err)
	var got stepsByHost
	for _, change := range changes {
		require.Equal(t, plan.NeedsSSH, change.Needs)
		if got == nil {
			got = stepsByHost{}
		}
		got[change.Host] = append(got[change.Host], change.ID)
	}
	require.Equal(t, want, got)
}

func onControlPlane(ids ...stepid.ID) stepsByHost { return stepsByHost{controlPlaneAddress: ids} }

func TestASettingNeedsSSHOnlyIfAHostsStepsRenderIt(t *testing.T) {
	type spec = *clusterfile.Cluster
	for name, c := range map[string]struct {
		edit func(spec)
		want stepsByHost
	}{
		"nothing": {edit: func(spec) {}},
		"a new pool": {edit: func(s spec) {
			s.Pools = append(s.Pools, clusterfile.Pool{Name: "new", Cloud: true, Site: "a", MTU: 1300})
		}},
		"a pool's labels": {edit: func(s spec) { s.Pools[0].Labels = map[string]string{"ring": "1"} }},
		"a pool's site":   {edit: func(s spec) { s.Pools[0].Site = "market" }},
		"a pool's MTU":    {edit: func(s spec) { s.Pools[0].MTU = 1300 }},
		"a pool's image":  {edit: func(s spec) { s.Pools[0].Image = "v2.tar" }},
		"the rollout policy": {edit: func(s spec) {
			waves := []intstr.IntOrString{intstr.FromInt32(1)}
			s.Rollout.Waves, s.PoolWaves.Waves, s.Pools[0].Rollout.Waves = waves, waves, waves
		}},
		"a node's pool":       {edit: func(s spec) { s.Hosts[1].Pool = "" }},
		"a node's labels":     {edit: func(s spec) { s.Hosts[1].Labels = map[string]string{"a": "b"} }},
		"a host's taints":     {edit: func(s spec) { s.Hosts[0].Taints = []corev1.Taint{{Key: "a", Effect: corev1.TaintEffectNoSchedule}} }},
		"env":                 {edit: func(s spec) { s.Env, s.Hosts[0].Env = map[string]string{"A": "1"}, map[string]string{"B": "2"} }},
		"configs":             {edit: func(s spec) { s.Configs = []clusterfile.FileEdit{{Path: "etc/a", Data: "b"}} }},
		"applications":        {edit: func(s spec) { s.Application.Launch = []string{"till"} }},
		"kube-proxy":          {edit: func(s spec) { s.KubeProxy = &kubeproxy.KubeProxyConfiguration{BindAddress: "127.0.0.1"} }},
		"deletion protection": {edit: func(s spec) { s.DeletionProtection = new(true) }},
		"the image's path":    {edit: func(s spec) { s.Image, s.DefinedAt = "/job/7/v1.tar", "/job/7/Clusterfile:1" }},
		"the login":           {edit: func(s spec) { s.SSH.User, s.Hosts[0].SSH.Key = "ops", "/job/7/key" }},
		"explicit defaults": {edit: func(s spec) {
			s.Kubelet, s.Backup = &kubelet.KubeletConfiguration{FailSwapOn: new(false)}, s.Backup.WithDefaults()
		}},

		"the kubelet": {func(s spec) { s.Kubelet = &kubelet.KubeletConfiguration{MaxPods: 77} }, onControlPlane(stepid.UpgradePrograms)},
		"the MTU":     {func(s spec) { s.MTU = 1300 }, onControlPlane(stepid.UpgradePrograms)},
		"registries":  {func(s spec) { s.Registries = []release.Registry{{Name: "example.com"}} }, onControlPlane(stepid.UpgradePrograms)},
		"backups":     {func(s spec) { s.Backup.Keep = 99 }, onControlPlane(stepid.StartYurtMaintenance)},
		"an endpoint": {func(s spec) { s.ControlPlaneEndpoint = "api.example" }, onControlPlane(stepid.UpdateStaticPods)},
		"kubeadm": {func(s spec) {
			s.Kubeadm = &kubeadm.ClusterConfiguration{Scheduler: kubeadm.ControlPlaneComponent{ExtraArgs: []kubeadm.Arg{{Name: "v", Value: "4"}}}}
		}, onControlPlane(stepid.UpdateStaticPods)},
		"host aliases": {
			func(s spec) { s.HostAliases = []corev1.HostAlias{{IP: "192.0.2.9", Hostnames: []string{"db"}}} },
			stepsByHost{controlPlaneAddress: {stepid.AddHostAliases}, nodeAddress: {stepid.AddHostAliases}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			desired := smallCluster()
			c.edit(desired.Record.Spec)
			requireSSHSteps(t, compare(smallCluster(), desired), c.want)
			requireSSHSteps(t, compare(desired, smallCluster()), c.want)
			settings, isImage, err := compare(smallCluster(), desired).causes()
			require.NoError(t, err)
			require.False(t, isImage)
			require.Equal(t, c.want != nil, len(settings) > 0)
		})
	}
}

func editFile(arch, path string) func(*image.Image) {
	return func(img *image.Image) {
		lists.Find(img.Files[arch], func(file *image.File) bool { return file.Path == path }).Digest = digestOf("new")
	}
}

func TestAnImageNeedsSSHOnlyIfAHostsStepsRenderWhatItChanges(t *testing.T) {
	rebuild := func(repository string) func(*image.Image) {
		return func(img *image.Image) { state.FindContainer(img, repository).Root.Digest = digestOf("new") }
	}
	for name, c := range map[string]struct {
		edit func(*image.Image)
		want stepsByHost
	}{
		"a daemon":                        {edit: func(img *image.Image) { img.Daemons = []image.Manifest{{Name: "hello"}} }},
		"a daemon's container":            {edit: rebuild("example.com/agent")},
		"a manifest":                      {edit: func(img *image.Image) { img.Manifests = []image.Manifest{{Name: "prices"}} }},
		"a program of nodes":              {edit: editFile("arm64", state.ProgramDir+"yurthub")},
		"a plain file of nodes":           {edit: editFile("arm64", "/etc/till.conf")},
		"the kubelet of the nodes' CPU":   {edit: editFile("arm64", state.ProgramDir+"kubelet")},
		"only the name of a Go module":    {edit: func(img *image.Image) { img.Files["amd64"][0].Module = "example.com/kubelet" }},
		"the control planes' kubelet":     {editFile("amd64", state.ProgramDir+"kubelet"), onControlPlane(stepid.UpgradePrograms)},
		"yurt-maintenance":                {editFile("amd64", maintenance.Program), onControlPlane(stepid.UpgradePrograms, stepid.StartYurtMaintenance)},
		"a plain file of control planes":  {editFile("amd64", "/etc/everywhere.conf"), onControlPlane(stepid.InstallPrograms)},
		"a new build under the same tag":  {rebuild(state.Registry + "/kube-apiserver"), onControlPlane(stepid.UpdateStaticPods)},
		"etcd":                            {rebuild(state.Registry + "/etcd"), onControlPlane(stepid.UpdateStaticPods)},
		"the version of Kubernetes alone": {func(img *image.Image) { img.Kubernetes = "v1.36.9" }, onControlPlane(stepid.UpdateStaticPods, stepid.StartYurtMaintenance)},
		"the sandbox": {
			func(img *image.Image) { state.FindContainer(img, state.SandboxImage).Name = state.SandboxImage + ":2" },
			stepsByHost{controlPlaneAddress: {stepid.StartContainerd}, nodeAddress: {stepid.StartContainerd}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			desired := smallCluster()
			desired.Image.Root.Digest = digestOf("v2")
			desired.Record.Image = state.NewImageRef(desired.Image)
			c.edit(desired.Image)
			requireSSHSteps(t, compare(smallCluster(), desired), c.want)
			settings, isImage, err := compare(smallCluster(), desired).causes()
			require.NoError(t, err)
			require.Empty(t, settings)
			require.Equal(t, c.want != nil, isImage)
		})
	}
}

func TestPlainFilesNeedSSHWhileAPoolsImageDoesNotRollThemOut(t *testing.T) {
	desired, old := smallCluster(), smallCluster().Image
	editFile("arm64", "/etc/till.conf")(desired.Image)
	old.Labels, desired.PinnedImages = nil, map[string]*source.ClusterImage{"shop": {Image: old}}
	requireSSHSteps(t, compare(smallCluster(), desired), stepsByHost{nodeAddress: {stepid.InstallPrograms}})
}

func TestOnlyTheSettingsThatReachHostsAreTheCause(t *testing.T) {
	desired := smallCluster()
	spec := desired.Record.Spec
	spec.MTU, spec.Env, spec.Pools[0].MTU = 1300, map[string]string{"A": "1"}, 1200
	settings, _, err := compare(smallCluster(), desired).causes()
	require.NoError(t, err)
	require.Len(t, settings, 1)
	require.Contains(t, settings[0].Action, "spec.mtu")
}

// A field is reviewed if it is known that its whole effect on a host shows in the content that the host's steps render.
func TestAFieldThatNobodyHasReviewedNeedsSSH(t *testing.T) {
	desired := smallCluster()
	spec := desired.Record.Spec
	spec.Env, spec.Hosts[1].Env = map[string]string{"A": "1"}, map[string]string{"B": "2"}
	spec.Pools = append(spec.Pools, clusterfile.Pool{Name: "new", Site: "market"})
	c := compare(smallCluster(), desired)
	without := func(fields []string, name string) []string {
		return lists.Filter(fields, func(field string) bool { return field != name })
	}
	c.fieldsShownInHostContent = reviewedFields{without(c.fieldsShownInHostContent.cluster, "Env"), without(c.fieldsShownInHostContent.host, "Env"), without(c.fieldsShownInHostContent.pool, "Site")}
	requireSSHSteps(t, c, stepsByHost{"": {stepid.ChangeSetting, stepid.ChangeSetting}, nodeAddress: {stepid.ChangeSetting}})
}

func TestEveryFieldOfTheSpecIsReviewed(t *testing.T) {
	reviewed := specFieldsShownInHostContent()
	for kind, names := range map[reflect.Type][]string{
		reflect.TypeFor[clusterfile.Cluster](): reviewed.cluster, reflect.TypeFor[clusterfile.Host](): reviewed.host, reflect.TypeFor[clusterfile.Pool](): reviewed.pool,
	} {
		require.ElementsMatch(t, lists.Map(reflect.VisibleFields(kind), func(field reflect.StructField) string { return field.Name }), names,
			"if a step puts a new field of %s on hosts, add it to that step's Content; then add it to specFieldsShownInHostContent", kind)
	}
}
