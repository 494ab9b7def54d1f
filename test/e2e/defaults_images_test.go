//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"runtime"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (d defaultSettingsSuite) commandsRunOnce(t *testing.T) {
	const seed, prepare = `"echo seed >>/run/commands"`, `"echo prepare >>/run/commands"`
	apply := func(commands string) []string {
		l := d.baseClusterfile(t)
		l.extraYAML += "  cmd: [" + commands + "]\n"
		return []string{"apply", "--yes", "-f", d.writeClusterfile(t, l)}
	}
	d.yurtadm(t, apply(seed)...)

	// Convert the cluster record to an earlier format, which identifies an image command by its position in the list.
	// The key resolved.yaml holds all of the record except the spec.
	var record corev1.Secret
	require.NoError(t, d.api.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "yurtadm-cluster"}, &record))
	record.Data["resolved.yaml"] = regexp.MustCompile(`command/\w{64}/1`).ReplaceAll(record.Data["resolved.yaml"], []byte("command-1"))
	require.NoError(t, d.api.Update(t.Context(), &record))

	d.requireStep(t, "migrate-command-history", apply(prepare+", "+seed)...)
	require.Equal(t, "seed\nprepare", d.runOn(t, "cp1", "cat /run/commands"))
	d.yurtadm(t, "apply", "--yes", "-f", d.writeClusterfile(t, d.baseClusterfile(t)))
}

func (d defaultSettingsSuite) indexIsPulledByDigest(t *testing.T) {
	// Borrow another suite's container registry. Its author, the user who builds images, is the operator here.
	ownImageSuite{testSetup: d.testSetup, author: d.testSetup}.startRegistry(t)
	native, err := tarball.ImageFromPath(writeShellImage(t, "example.com/multi:9", serveVersionScript), nil)
	require.NoError(t, err)
	index := mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: native, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: runtime.GOARCH}}})
	for _, platform := range []v1.Platform{{OS: "linux", Architecture: "s390x"}, {OS: "unknown", Architecture: "unknown"}} {
		other, err := random.Image(64, 1)
		require.NoError(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: other, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	require.NoError(t, remote.WriteIndex(name.MustParseReference(registry+"/multi:9"), index, remote.WithTransport(&http.Transport{DialContext: d.lab.DialContext})))
	digest, err := index.Digest()
	require.NoError(t, err)
	ref := registry + "/multi@" + digest.String()

	require.Contains(t, d.yurtadm(t, "image", "add", ref), "("+digest.String()+")")
	d.kubectlApply(t, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: multi, labels: {app.kubernetes.io/name: multi}},
		spec: {nodeName: edge1, terminationGracePeriodSeconds: 1, containers: [{name: web, image: %q}]}}`, ref))
	require.Equal(t, "9", d.servedVersion(t, "multi", "edge1"))
	d.requireFailure(t, []string{"image", "rm", "--store", ref}, "is used by")
	d.kubectl(t, "delete", "pod", "multi")
	d.yurtadm(t, "image", "rm", "--store", ref)
}
