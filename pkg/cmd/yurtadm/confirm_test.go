package yurtadm

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
)

func TestWithoutATerminalADestructivePlanRequiresYes(t *testing.T) {
	cmd := &cobra.Command{}
	cmd.SetOut(io.Discard)
	cmd.SetIn(strings.NewReader("y\n"))
	summary := plan.NewSummary("shops")
	summary.Add("10.0.0.1", stepid.StartKubelet.Named("start kubelet"))
	require.NoError(t, yesFlag(false).confirm(cmd)(summary))
	summary.AddDestructive("10.0.0.2", stepid.ResetHost.Named("reset host"))
	require.ErrorContains(t, yesFlag(false).confirm(cmd)(summary), "add --yes")
	require.NoError(t, yesFlag(true).confirm(cmd)(summary))
}
