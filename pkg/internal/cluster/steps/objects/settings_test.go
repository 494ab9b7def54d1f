package objects

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
)

func TestAdoptedOriginalIsNotUpdatedByChangeOrRollback(t *testing.T) {
	price := func(text string) settings.Set {
		return settings.Set{settings.ContentOf(&corev1.ConfigMap{ObjectMeta: render.KubeSystemMeta("prices"), Data: map[string]string{"price": text}})}
	}
	good, bad := price("10"), price("bad")
	original := good[0].Original
	isSkipped := func(applied, wanted settings.Set, adoptionEnded bool) bool {
		d := daemons.NewReference(original.Namespace, "agent")
		require.NoError(t, d.SetSettingsAdoption(daemons.SettingsAdoption{Original: original, CopyRef: good[0].CopyRef, Ended: adoptionEnded}))
		s := &DaemonSettings{Daemons: []daemons.Daemon{d}, Applied: applied, OfDesiredImage: wanted}
		return s.isProtected(original) || s.alreadyHasDesiredVersion(original)
	}
	// An adopted original is protected from an update to other content while revisions still read it.
	require.True(t, isSkipped(good, bad, false))
	require.True(t, isSkipped(bad, good, false))
	require.False(t, isSkipped(bad, good, true), "an original whose adoption has ended has had the other content")
	require.False(t, isSkipped(good, good, false), "its labels may still change")
}
