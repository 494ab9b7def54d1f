package remotehost

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitingOutputIsCopiedAfterTheDeadline(t *testing.T) {
	master, slave, err := openTerminal()
	require.NoError(t, err)
	defer master.Close()
	defer slave.Close()
	_, err = slave.WriteString("last line")
	require.NoError(t, err)
	require.NoError(t, master.SetReadDeadline(time.Now().Add(-time.Second)))

	var output strings.Builder
	master.copyOutput(&output, func() bool { return false })
	require.Equal(t, "last line", output.String())
}
