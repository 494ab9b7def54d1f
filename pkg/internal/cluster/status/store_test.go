package status

import (
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

func TestCorruptionIsAProblemIfNoOtherStoreCanRepairIt(t *testing.T) {
	blobs := []v1.Hash{{Algorithm: "sha256", Hex: "aa"}, {Algorithm: "sha256", Hex: "bb"}}
	o := newHealthyCluster(t)
	peer := &store.Report{Intact: blobs}
	o.imageStores = []observedImageStore{{"cp1", &store.Report{Incomplete: []store.IncompleteImage{{Name: "web:7", MissingBlobs: blobs}}}}, {"cp2", peer}}
	require.Empty(t, o.status().Problems)
	require.Len(t, o.status().Warnings, 1)

	peer.Intact = blobs[:1]
	require.Equal(t, []string{
		"control plane cp1: blob sha256:bb of the image web:7 is corrupt or missing in the image store (and 1 more); run yurtadm image add with that image",
	}, o.status().Problems)

	o.imageStores = []observedImageStore{{"cp1", &store.Report{IndexFault: "missing"}}}
	require.Contains(t, o.status().Problems[0], "index is missing")
}
