//go:build e2e

package nodelease

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/test/kwok"
)

func TestATrimmedLeaseStaysSmallAndHasTheTimeOfItsLastRenewal(t *testing.T) {
	ctx := t.Context()
	cluster, err := kwok.Start(ctx, kwok.Options{WithoutAddon: true})
	require.NoError(t, err)
	t.Cleanup(func() {
		cluster.Stop()
		_ = os.RemoveAll(cluster.Dir)
	})
	transport, err := rest.TransportFor(cluster.Config)
	require.NoError(t, err)
	api := watch.Client{URL: cluster.Config.Host, Transport: transport}
	require.ErrorIs(t, trim(ctx, api, "box"), watch.ErrNotFound)

	stored := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: "box"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("box")},
	}
	require.NoError(t, cluster.Create(ctx, stored, client.FieldOwner("kubelet")))
	renew := func() {
		time.Sleep(time.Second) // An entry's time is in whole seconds.
		stored.Spec.RenewTime = new(metav1.NowMicro())
		require.NoError(t, cluster.Update(ctx, stored, client.FieldOwner("yurthub")))
	}
	trimAndRead := func() {
		require.NoError(t, trim(ctx, api, "box"))
		require.NoError(t, cluster.Get(ctx, client.ObjectKeyFromObject(stored), stored))
	}
	timeOfOnlyEntry := func() time.Time {
		require.Len(t, stored.ManagedFields, 1)
		require.Equal(t, renewTimeOnly, stored.ManagedFields[0].FieldsV1.GetRawString())
		return stored.ManagedFields[0].Time.Time
	}

	renew()
	require.Len(t, stored.ManagedFields, 2)
	renewedAt := stored.ManagedFields[1].Time.Time
	trimAndRead()
	require.Equal(t, renewedAt, timeOfOnlyEntry())
	require.Equal(t, "box", *stored.Spec.HolderIdentity)

	renew()
	require.True(t, timeOfOnlyEntry().After(renewedAt))
	version := stored.ResourceVersion
	trimAndRead()
	require.Equal(t, version, stored.ResourceVersion, "a small Lease is not written again")
}
