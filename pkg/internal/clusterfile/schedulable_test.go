package clusterfile

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

func TestBothRolesMakeASchedulableControlPlaneThatIsExported(t *testing.T) {
	c, warnings, err := Parse("Clusterfile", []byte(minimal+`  - {ips: [10.0.0.2], roles: [master, node]}
  - {ips: [10.0.0.3], roles: "Worker, control-plane", pool: shop}
  - {ips: [10.0.0.4], roles: [node], pool: shop}
`), "/site")
	require.NoError(t, err)
	require.Empty(t, warnings)
	c.Default()
	require.NoError(t, c.Validate())
	require.Equal(t, []bool{true, true, true, false}, lists.Map(c.Hosts, func(h Host) bool { return h.ControlPlane }))
	require.Equal(t, []bool{false, true, true, false}, lists.Map(c.Hosts, func(h Host) bool { return h.Schedulable }))
	text, err := Marshal(c)
	require.NoError(t, err)
	requireSame(t, c, parse(t, string(text)))
}
