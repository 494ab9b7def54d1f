//go:build e2e && linux

// Package node runs the daemons of every node in network namespaces, against a real API server and
// with the permissions that their manifests grant.
package node

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/kwok"
)

const (
	root                      = "../.."
	imageDir                  = root + "/cluster-images/edge-v1.36"
	waitTimeout, pollInterval = time.Minute, 20 * time.Millisecond
)

func TestDaemons(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	cluster, err := kwok.Start(ctx, kwok.Options{WithoutAddon: true, NodeLeaseDuration: time.Hour})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		_ = os.RemoveAll(cluster.Dir)
	})
	for _, pattern := range []string{
		root + "/templates/addon/crds/*.yaml",
		imageDir + "/manifests/*.yaml",
	} {
		for _, object := range readObjects(t, pattern) {
			require.NoError(t, cluster.Create(ctx, object, client.FieldValidation("Strict")))
		}
	}
	api := newAPI(t, cluster)
	t.Run("are valid", func(t *testing.T) { testManifests(t, cluster) })
	t.Run("connect the pods of two nodes", func(t *testing.T) { testPodNetwork(t, api) })
	t.Run("restore the pod network's sysctls", func(t *testing.T) { testSysctls(t, api) })
	t.Run("resolve names with any host resolver", func(t *testing.T) { testDNS(t, api) })
	t.Run("reserve the loopback ports for root", func(t *testing.T) { testLoopbackPorts(t, api) })
	t.Run("tunnel konnectivity traffic", func(t *testing.T) { testTunnel(t, api) })
}

func testManifests(t *testing.T, cluster *kwok.Cluster) {
	for _, object := range readObjects(t, imageDir+"/daemons/*.yaml") {
		require.NoError(t, cluster.Await(timeoutContext(t), "the API to accept "+object.GetName(), func() error {
			return cluster.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict"))
		}))
		var daemon v1alpha1.UnitedDaemonSet
		require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, &daemon, true))
		require.NoError(t, cluster.Create(t.Context(), &appsv1.DaemonSet{
			ObjectMeta: metav1.ObjectMeta{Name: daemon.Name, Namespace: daemon.Namespace},
			Spec: appsv1.DaemonSetSpec{
				Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/name": daemon.Name}},
				Template: *daemon.Spec.Template,
			},
		}, client.DryRunAll))
	}
}

func timeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	t.Cleanup(cancel)
	return ctx
}

func readObjects(t *testing.T, pattern string) []*unstructured.Unstructured {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	var objects []*unstructured.Unstructured
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(string(data))); ; {
			object := &unstructured.Unstructured{}
			err := decoder.Decode(&object.Object)
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err, path)
			if object.Object != nil {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

// runInRepository runs a command in the repository's root and returns its output.
func runInRepository(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	require.NoError(t, err, cmd)
	return strings.TrimSpace(string(out))
}
