package imagestore

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

func root(digit string) v1.Descriptor {
	return v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: strings.Repeat(digit, 64)}}
}

func TestImagesInUseOrNeededForRollbackAreRetained(t *testing.T) {
	r := &state.Record{Image: state.ImageRef{Root: root("1")}, PinnedPools: []state.PinnedVersions{{Name: "one", Image: &state.ImageRef{Root: root("2")}}}}
	shared := image.ContainerImage{Name: "registry.k8s.io/pause:3", Root: root("a")}
	clusterImage := func(digit, name, containerDigit string) store.ClusterImage {
		return store.ClusterImage{Root: root(digit), Containers: []image.ContainerImage{shared, {Name: name, Root: root(containerDigit)}}}
	}
	clusterImages := []store.ClusterImage{
		clusterImage("3", "a.test/agent:3", "b"), clusterImage("4", "a.test/agent:3", "c"), clusterImage("5", "docker.io/library/web:1", "d"),
		clusterImage("1", "a.test/agent:1", "e"), clusterImage("2", "a.test/agent:2", "f"),
	}
	require.Equal(t, map[v1.Hash]string{
		root("1").Digest: "the cluster", root("2").Digest: "pool one", root("4").Digest: "a revision", root("5").Digest: "a Deployment",
	}, retentionReasons(r, clusterImages, []kube.ImageUse{
		{Image: shared.Name, UsedBy: "every pod"},
		{Image: "a.test/agent:3@" + root("c").Digest.String(), UsedBy: "a revision"},
		{Image: "web:1", UsedBy: "a Deployment"},
	}))
}

func TestUnreadableImageIsRetainedOnlyForProgramFoundNowhereElse(t *testing.T) {
	unreadable := []store.ClusterImage{{Root: root("1")}}
	unreadable[0].Root.MediaType = types.OCIImageIndex
	// In an ImageUse, a bare digest is a program's blob, and a name is a container image.
	for used, want := range map[string]string{"a.test/app:1": "", root("2").Digest.String(): "pod"} {
		reasons := map[v1.Hash]string{}
		require.NoError(t, retainImagesWithUsedPrograms(t.Context(), image.MemoryBlobs{}, unreadable, []kube.ImageUse{{Image: used, UsedBy: "pod"}}, reasons))
		require.Equal(t, want, reasons[unreadable[0].Root.Digest])
	}
}

func TestGarbageCollectionFailsIfIndexOmitsClusterImage(t *testing.T) {
	s := &session.Session{StoredRecord: &state.Record{Image: state.ImageRef{Root: root("1")}}}
	require.ErrorContains(t, GarbageCollect(s)(t.Context(), &Update{}), "run yurtadm apply first")
}
