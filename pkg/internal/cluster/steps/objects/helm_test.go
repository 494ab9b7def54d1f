//go:build e2e

package objects

import (
	"context"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v4/pkg/release/common"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

// Values of the last argument of chartCluster.plan.
const withForce, withoutForce = true, false

// chartObjects returns the chart's objects as YAML, without what differs between any two clusters, and without the
// digests that yurtadm adds to images.
func (c *chartCluster) chartObjects() (texts []string) {
	for _, id := range [][3]string{
		{"v1", "Namespace", c.namespace}, {"apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills.example.com"}, {"example.com/v1", "Till", "front"},
		{"apps/v1", "Deployment", "shop"}, {"rbac.authorization.k8s.io/v1", "ClusterRole", c.namespace + "-reader"},
		{"v1", "ConfigMap", "banner"}, {"v1", "Secret", "db"}, {"v1", "PersistentVolumeClaim", "db"},
		{"v1", "Pod", "pre-install"}, {"v1", "Pod", "post-install"}, {"v1", "Pod", "pre-upgrade"}, {"v1", "Pod", "post-upgrade"},
	} {
		object := c.get(id[0], id[1], id[2])
		if object == nil {
			texts = append(texts, "no "+id[1]+" "+id[2])
			continue
		}
		for _, field := range [][]string{
			{"status"}, {"data", "password"}, {"metadata", "uid"}, {"metadata", "resourceVersion"}, {"metadata", "generation"}, {"metadata", "creationTimestamp"},
			{"metadata", "managedFields"}, {"metadata", "annotations", "deployment.kubernetes.io/revision"},
		} {
			unstructured.RemoveNestedField(object.Object, field...)
		}
		text, err := yaml.Marshal(object.Object)
		require.NoError(c, err)
		texts = append(texts, regexp.MustCompile(`@sha256:\w+|kube-api-access-\w+`).ReplaceAllString(string(text), ""))
	}
	return texts
}

func TestChartInstallsAndUpgradesAsWithTheHelmProgram(t *testing.T) {
	ours, theirs := newChartCluster(t, "shops"), newChartCluster(t, "shops")
	var password string
	for _, values := range []string{"{colour: blue, extraLabels: {team: null}}", "{colour: green, banner: false}", "{colour: pink}"} {
		theirs.helm(values, "upgrade", "--install", "--create-namespace", "shop", "testdata/shop", "--values", "-")
		ours.apply(ours.build(values, nil), stepid.InstallApplication)
		require.Equal(t, theirs.chartObjects(), ours.chartObjects())
		require.Equal(t, theirs.helm("", "get", "values", "shop"), ours.helm("", "get", "values", "shop"))
		if password == "" {
			password = ours.password()
			require.Equal(t, []string{"pre-install", "post-install"}, ours.takeHooks())
		} else {
			require.Equal(t, password, ours.password(), "the chart keeps its password by lookup")
			require.Equal(t, []string{"pre-upgrade", "post-upgrade"}, ours.takeHooks())
		}
	}
	require.Regexp(t, `shop\s+shops\s+3\s.*deployed\s+shop-1.0.0`, ours.helm("", "list"))
	require.Contains(t, ours.helm("", "get", "manifest", "shop"), ours.current.Image.Containers[0].PinnedName())
	require.Contains(t, ours.helm("", "get", "hooks", "shop"), ours.current.Image.Containers[0].PinnedName())
}

func TestReleaseRecoversAndKeepsData(t *testing.T) {
	c := newChartCluster(t, "shops")
	ctx := t.Context()
	require.ErrorContains(t, c.tryApply(ctx, c.build("hookResult: Failed", nil)), "failed pre-install")
	require.Nil(t, c.get("apps/v1", "Deployment", "shop"))
	c.apply(c.build("", nil), stepid.InstallApplication)
	require.Equal(t, []string{"pre-install", "pre-install", "post-install"}, c.takeHooks())
	password := c.password()

	// A deleted Secret returns with the password that the database has.
	require.NoError(t, c.cluster.Delete(ctx, c.get("v1", "Secret", "db")))
	c.apply(c.current, stepid.CreateMissingObject)
	require.Equal(t, password, c.password())
	require.NoError(t, c.cluster.Patch(ctx, c.get("v1", "ConfigMap", "banner"), client.RawPatch(client.Merge.Type(), []byte(`{"data": {"text": "off"}}`))))
	c.apply(c.current, stepid.RevertEdit)

	// An upgrade is interrupted while its hook runs, and the operator goes back to the installed image.
	short, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	require.Error(t, c.tryApply(short, c.build("{hookResult: Pending, colour: blue}", nil)))
	// A killed run could not mark its revision as failed.
	c.setReleaseStatus(common.StatusPendingUpgrade)
	c.apply(c.current, stepid.RepairApplication)

	c.helm("colour: green", "upgrade", "shop", "testdata/shop", "--values", "-", "--force-conflicts")
	p, err := c.plan(c.current, withoutForce)
	require.NoError(t, err)
	require.Len(t, p.Summary.Changes, 1)
	require.Equal(t, forceFlag, p.Summary.Changes[0].Needs)
	c.apply(c.current, stepid.RevertEdit)
	require.Contains(t, c.helm("", "get", "manifest", "shop"), "- red")

	generated := imagetest.Files{"templates/generated.yaml": `{apiVersion: v1, kind: Pod, metadata: {generateName: migrate-,
		annotations: {helm.sh/hook: pre-upgrade, result: Succeeded}}, spec: {containers: [{name: hook, image: "example.com/shop:1"}]}}`}
	c.takeHooks()
	c.apply(c.build("db: {enabled: false}", generated), stepid.InstallApplication)
	require.Regexp(t, `^migrate-\w{5}$`, c.takeHooks()[0])
	require.Nil(t, c.get("v1", "Secret", "db"))
	require.Nil(t, c.get("v1", "PersistentVolumeClaim", "db").GetDeletionTimestamp())

	c.namespace = "other"
	_, err = c.plan(c.build("", nil), withoutForce)
	require.ErrorContains(t, err, "application shop is installed in the namespace shops, and cannot move to other")
	c.namespace = "shops"
	c.helm("", "uninstall", "shop")
	c.apply(c.current, stepid.RepairApplication)
	require.NotNil(t, c.get("apps/v1", "Deployment", "shop"))
}

// installWithoutHelm installs the chart as an earlier yurtadm did.
func (c *chartCluster) installWithoutHelm() {
	c.current = c.build("", nil)
	app := c.load(c.current).plan.Steps[0]
	objects, err := kube.Decode(app.Chart.CRDs + "---\n" + app.Manifest)
	require.NoError(c, err)
	require.NoError(c, c.session.API.ApplyAll(c.Context(), objects))
	require.NoError(c, c.session.EditRecord(c.Context(), func(stored *state.Record) {
		stored.Launched = []state.Launched{{Name: app.Name, InputsDigest: app.InputsDigest}}
	}))
}

func TestObjectsOfAnEarlierYurtadmAreAdoptedWithoutRestartOrHook(t *testing.T) {
	c := newChartCluster(t, metav1.NamespaceDefault)
	c.installWithoutHelm()
	password, deployment := c.password(), c.get("apps/v1", "Deployment", "shop")
	require.NoError(t, c.cluster.Delete(t.Context(), c.get("v1", "ConfigMap", "banner")))
	c.apply(c.current, stepid.CreateMissingObject, stepid.AdoptApplication)
	require.Empty(t, c.takeHooks())
	require.Equal(t, deployment.Object["spec"], c.get("apps/v1", "Deployment", "shop").Object["spec"])
	require.Equal(t, password, c.password())

	c.apply(c.build("colour: blue", nil), stepid.InstallApplication)
	c.helm("", "rollback", "shop", "1", "--force-conflicts")
	require.Equal(t, password, c.password())
	c.helm("", "uninstall", "shop")
	require.Nil(t, c.get("apps/v1", "Deployment", "shop"))

	// The application changes in the same run.
	c = newChartCluster(t, metav1.NamespaceDefault)
	c.installWithoutHelm()
	password = c.password()
	c.apply(c.build("banner: false", nil), stepid.AdoptApplication, stepid.InstallApplication)
	require.Equal(t, []string{"pre-upgrade", "post-upgrade"}, c.takeHooks())
	require.Nil(t, c.get("v1", "ConfigMap", "banner"))
	require.Equal(t, password, c.password())
}

func TestChartSharesObjectsOnlyWithYurtadmAndNeverDeletesAClaim(t *testing.T) {
	c := newChartCluster(t, "shops")
	applied, err := kube.Decode(`apiVersion: v1
kind: Namespace
metadata: {name: shops, labels: {pod-security.kubernetes.io/enforce: baseline}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: banner, namespace: shops}, data: {text: old}}`)
	require.NoError(t, err)
	require.NoError(t, c.session.API.ApplyAll(t.Context(), applied))
	crd, err := os.ReadFile("testdata/shop/crds/till.yaml")
	require.NoError(t, err)
	more := imagetest.Files{"crds/till.yaml": "", "templates/crd.yaml": string(crd), "templates/claim.yaml": `{apiVersion: v1, kind: PersistentVolumeClaim,
		metadata: {name: dumps, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`}
	c.apply(c.build("", more), stepid.InstallApplication)
	require.Equal(t, "baseline", c.get("v1", "Namespace", "shops").GetLabels()["pod-security.kubernetes.io/enforce"])
	c.apply(c.build("colour: blue", more), stepid.InstallApplication)
	require.Nil(t, c.get("v1", "PersistentVolumeClaim", "dumps").GetDeletionTimestamp(), "its finalizer would keep a deleted claim")

	require.NoError(t, c.cluster.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shops", Name: "mine"}}))
	more["templates/mine.yaml"] = "{apiVersion: v1, kind: ConfigMap, metadata: {name: mine}}"
	require.ErrorContains(t, c.tryApply(t.Context(), c.build("", more)), `ConfigMap "mine" in namespace "shops" exists and cannot be imported`)
}

func TestInstallHooksRunOnceForEachInstallation(t *testing.T) {
	c := newChartCluster(t, "shops")
	c.apply(c.build("", nil), stepid.InstallApplication)
	c.takeHooks()

	t.Log("A run was killed after Helm had finished.")
	require.NoError(t, c.session.EditRecord(t.Context(), func(stored *state.Record) { stored.Launched = nil }))
	c.apply(c.current, stepid.InstallApplication)
	require.Empty(t, c.takeHooks())

	t.Log("helm uninstall was killed.")
	c.helm("", "uninstall", "shop", "--keep-history")
	c.setReleaseStatus(common.StatusUninstalling)
	c.apply(c.current, stepid.RepairApplication)
	require.Equal(t, []string{"pre-install", "post-install"}, c.takeHooks())

	t.Log("The first attempt to install it again fails.")
	c.helm("", "uninstall", "shop", "--keep-history")
	require.ErrorContains(t, c.tryApply(t.Context(), c.build("hookResult: Failed", nil)), "failed pre-install")
	c.apply(c.current, stepid.RepairApplication)
	require.Equal(t, []string{"pre-install", "pre-install", "post-install"}, c.takeHooks())
}

func TestReleaseOfSomeoneElseIsNotReplaced(t *testing.T) {
	c := newChartCluster(t, "shops")
	c.helm("", "install", "--create-namespace", "shop", "testdata/shop")
	_, err := c.plan(c.build("", nil), withForce)
	require.ErrorContains(t, err, "application shop would replace the Helm release shops/shop, which yurtadm did not install")
	c.helm("", "uninstall", "shop", "--keep-history")
	c.apply(c.build("", nil), stepid.InstallApplication)
}

func TestObjectMovesBetweenApplicationsWithoutBeingDeleted(t *testing.T) {
	c := newChartCluster(t, "shops")
	const moving = "{apiVersion: v1, kind: ConfigMap, metadata: {name: moving, namespace: shops}}"
	withObjectIn := func(file string) *state.Desired {
		files := imagetest.Files{
			"../Kubefile": "FROM scratch\nCONTAINER example.com/shop:1 program\nAPP plain local://plain.yaml\n" +
				"APP --namespace=shops shop local://shop\nAPP --namespace=shops late local://late\nLAUNCH [\"plain\", \"shop\", \"late\"]",
			"../plain.yaml":      "{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}}",
			"../late/Chart.yaml": "{apiVersion: v2, name: late, version: 1.0.0}",
		}
		files[file] += "\n---\n" + moving
		return c.build("", files)
	}
	c.apply(withObjectIn("templates/moving.yaml"), stepid.InstallApplication, stepid.InstallApplication, stepid.InstallApplication)
	uid := c.get("v1", "ConfigMap", "moving").GetUID()
	for _, file := range []string{"../late/templates/moving.yaml", "templates/moving.yaml", "../plain.yaml", "templates/moving.yaml"} {
		c.apply(withObjectIn(file), stepid.InstallApplication, stepid.InstallApplication)
		require.Equal(t, uid, c.get("v1", "ConfigMap", "moving").GetUID(), file)
	}
}

func TestChartMovesOffAnAPIVersionThatIsNoLongerServed(t *testing.T) {
	c := newChartCluster(t, "shops")
	withVersion := func(version string) *state.Desired {
		return c.build("", imagetest.Files{"templates/back.yaml": "{apiVersion: example.com/" + version + ", kind: Till, metadata: {name: back}}"})
	}
	patchCRD := func(patch string) {
		require.NoError(t, c.cluster.Patch(t.Context(), c.get("apiextensions.k8s.io/v1", "CustomResourceDefinition", "tills.example.com"), client.RawPatch(types.JSONPatchType, []byte(patch))))
	}
	c.apply(c.build("", nil), stepid.InstallApplication)
	patchCRD(`[{"op": "copy", "from": "/spec/versions/0", "path": "/spec/versions/1"},
		{"op": "replace", "path": "/spec/versions/1/name", "value": "v1beta1"}, {"op": "replace", "path": "/spec/versions/1/storage", "value": false}]`)
	c.apply(withVersion("v1beta1"), stepid.InstallApplication)
	uid := c.get("example.com/v1", "Till", "back").GetUID()

	patchCRD(`[{"op": "replace", "path": "/spec/versions/1/served", "value": false}]`)
	require.Eventually(t, func() bool {
		c.openSession() // It has not cached the old version.
		_, err := c.session.API.RESTMapper().RESTMapping(schema.GroupKind{Group: "example.com", Kind: "Till"}, "v1beta1")
		return meta.IsNoMatchError(err)
	}, time.Minute, 100*time.Millisecond)
	c.apply(withVersion("v1"), stepid.InstallApplication)
	require.Equal(t, uid, c.get("example.com/v1", "Till", "back").GetUID())
}
