package settings_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

func decode(t *testing.T, documents ...string) settings.Set {
	objects, err := kube.Decode("---\n" + strings.Join(documents, "\n---\n"))
	require.NoError(t, err)
	set, err := settings.Decode(objects)
	require.NoError(t, err)
	return set
}

func TestEveryNameThatAKubeletReadsIsRenamed(t *testing.T) {
	var template corev1.PodTemplateSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(`spec:
  imagePullSecrets: [{name: a}]
  initContainers: [{name: init, envFrom: [{configMapRef: {name: b}}, {secretRef: {name: c}}]}]
  containers:
  - name: main
    env: [{name: X, value: x}, {name: Y, valueFrom: {configMapKeyRef: {name: d, key: k}}}, {name: Z, valueFrom: {secretKeyRef: {name: e, key: k}}}]
  volumes:
  - configMap: {name: f}
  - secret: {secretName: g}
  - projected: {sources: [{configMap: {name: h}}, {secret: {name: i}}]}
  - csi: {nodePublishSecretRef: {name: j}}
  - azureFile: {secretName: k}
  - cephfs: {secretRef: {name: l}}
  - cinder: {secretRef: {name: m}}
  - flexVolume: {secretRef: {name: nn}}
  - iscsi: {secretRef: {name: o}}
  - rbd: {secretRef: {name: p}}
  - scaleIO: {secretRef: {name: q}}
  - storageos: {secretRef: {name: r}}
  - csi: {driver: without}`), &template))
	renamed := settings.Rename("shop", &template, func(r settings.Ref) settings.Ref {
		r.Name += "-rev-0123456789"
		return r
	})
	var read []settings.Ref
	record := func(kind settings.Kind) podutil.Visitor {
		return func(name string) bool {
			read = append(read, settings.Ref{Kind: kind, Namespace: "shop", Name: name})
			return read[len(read)-1].IsCopy()
		}
	}
	require.True(t, podutil.VisitPodSecretNames(&corev1.Pod{Spec: renamed.Spec}, record(settings.Secret)))
	require.True(t, podutil.VisitPodConfigmapNames(&corev1.Pod{Spec: renamed.Spec}, record(settings.ConfigMap)))
	require.Len(t, read, 18)
	require.ElementsMatch(t, read, settings.ReferencedBy("shop", renamed))
	require.Equal(t, &template, settings.WithOriginalNames(renamed))
	require.Equal(t, renamed, settings.WithCopyNamesOf(&template, renamed))
}

func TestACopysNameDependsOnWhatAPodReadsAndOnNothingElse(t *testing.T) {
	set := decode(t,
		`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: b}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: key, namespace: default, labels: {x: z}}, type: Opaque, data: {a: Yg==}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: c}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: key}, type: kubernetes.io/service-account-token}`,
		`{apiVersion: example.com/v1, kind: Secret, metadata: {name: key}}`)
	require.Len(t, set, 3)
	require.Equal(t, "key-rev-4df92a3ea5", set[0].CopyRef.Name, "another name would restart the pods of existing clusters")
	require.Equal(t, set[0].CopyRef, set[1].CopyRef)
	require.NotEqual(t, set[0].CopyRef, set[2].CopyRef)
	require.Equal(t, set[0], settings.ContentOf(set[0].Copy()))

	long := settings.ContentOf(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("a.", 126) + "a"}})
	require.Empty(t, validation.IsDNS1123Subdomain(long.CopyRef.Name))
}

func TestChangesQuoteAConfigMapsLinesAndListOnlyASecretsKeys(t *testing.T) {
	set := decode(t,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {conf: "a\n  ttl 30\n", old: x, same: x}}`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {conf: "a\n  ttl 60\n", new: x, same: x}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: before}}`,
		`{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {password: after}}`)
	require.Equal(t, []string{`changes conf (-"ttl 30", +"ttl 60")`, "adds new", "removes old"}, set[1].DescribeChanges(set[0]))
	require.Equal(t, []string{"changes password"}, set[3].DescribeChanges(set[2]))
}
