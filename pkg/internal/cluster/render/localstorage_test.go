package render

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

func TestProvisionerGetsTheSpecsPathAndTheImagesHelper(t *testing.T) {
	d := &state.Desired{Record: &state.Record{Spec: &clusterfile.Cluster{LocalStoragePath: "/mnt/data"}}, Image: &image.Image{}}
	require.False(t, HasLocalStorage(d), "an earlier cluster image, without the provisioner")
	d.Image.Containers = []image.ContainerImage{{Name: provisionerImage + ":v1"}, {Name: volumeHelperImage + ":v1"}}
	objects, err := LocalProvisioner(d)
	require.NoError(t, err)

	var deployment appsv1.Deployment
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[len(objects)-1].Object, &deployment, true))
	var helper corev1.Pod
	require.NoError(t, yaml.UnmarshalStrict([]byte(deployment.Spec.Template.Annotations["yurtadm.io/helper-pod"]), &helper))
	require.Equal(t, d.Image.Containers[1].PinnedName(), helper.Spec.Containers[0].Image)
	args := deployment.Spec.Template.Spec.Containers[0].Args
	var config struct{ NodePathMap []struct{ Paths []string } }
	require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(args[len(args)-1], "--config=")), &config))
	require.Equal(t, []string{"/mnt/data"}, config.NodePathMap[0].Paths)

	d.Record.Spec.Disable = []feature.Name{feature.LocalStorage}
	require.False(t, HasLocalStorage(d))
}
