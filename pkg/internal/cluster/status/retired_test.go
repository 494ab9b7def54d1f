package status

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/retired"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestAnApplicationIsOneWarningAndKeptDataIsNone(t *testing.T) {
	service := func(name, application string) retired.Object {
		object := &unstructured.Unstructured{}
		object.SetKind("Service")
		object.SetName(name)
		return retired.Object{Unstructured: object, Application: application}
	}
	o := &observed{retired: &retired.Result{
		Daemons: []daemons.Daemon{daemons.NewReference("shop", "sensor")}, Applications: []retired.Application{{Name: "till"}},
		Objects: []retired.Object{service("till", "till"), service("old", "")}, Kept: []retired.Kept{{What: "PersistentVolumeClaim/shop/data"}},
	}}
	findings := o.checkRetired()
	require.Equal(t, []string{"UnitedDaemonSet shop/sensor", "application till", "Service old"}, lists.Map(findings, func(f Finding) string { return f.Object }))
	require.Equal(t, "daemon shop/sensor: no image in use installs it any more; run yurtadm apply --prune to remove it", describe(findings, Warning)[0])
}
