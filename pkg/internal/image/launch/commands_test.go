package launch_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

func TestCommandStepNameDependsOnItsText(t *testing.T) {
	const noKubefileLines = ""
	built := build(t, imagetest.Files{}, noKubefileLines)
	seed := plan(t, built, launch.Overrides{Commands: []string{"seed"}}).Steps[0]
	steps := plan(t, built, launch.Overrides{Commands: []string{"prepare", "seed", "seed"}, Env: map[string]string{"A": "new"}}).Steps
	require.NotEqual(t, seed.Name, steps[0].Name)
	require.Equal(t, seed.Name, steps[1].Name)
	require.NotEqual(t, seed.Name, steps[2].Name, "a command that is listed twice runs twice")
}
