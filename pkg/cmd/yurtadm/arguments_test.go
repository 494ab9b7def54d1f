package yurtadm

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryCommandReportsAMissingEmptyOrExtraArgument(t *testing.T) {
	for _, cmd := range allCommands(NewCommand())[1:] {
		accepted := false
		for count := range 4 {
			err := cmd.ValidateArgs(slices.Repeat([]string{"x"}, count))
			switch {
			case err == nil && count > 0:
				require.ErrorContains(t, cmd.ValidateArgs(make([]string, count)), "an argument is empty")
			case err != nil && accepted:
				require.Regexp(t, `^(unexpected argument|unknown command) "x"`, err, cmd.CommandPath())
			case err != nil:
				require.Regexp(t, `^missing argument [A-Z_|.=]+\nusage: `+cmd.CommandPath(), err, cmd.CommandPath())
			}
			accepted = accepted || err == nil
		}
		require.True(t, accepted, cmd.CommandPath())
	}
}

func TestCommandLineErrorsExplainTheMistake(t *testing.T) {
	t.Setenv("YURTADM_HOME", t.TempDir())
	for line, want := range map[string]string{
		"image diff old.tar":              "missing argument NEW_IMAGE\nusage: yurtadm image diff OLD_IMAGE NEW_IMAGE",
		"image diff a b c d":              `unexpected argument "c"`,
		"status shops":                    "unexpected argument \"shops\"\nusage: yurtadm status",
		"apply apply.go":                  "put -f before it",
		"backup apply.go":                 "usage: yurtadm backup -o FILE",
		"pool lst":                        `did you mean "list"?`,
		"completion ksh93u":               "use one of: bash, fish, powershell, zsh",
		"init":                            "--control-plane, or a Clusterfile with -f",
		"init --pod-subnet 10.0.0.0":      `--pod-subnet must be an address range in CIDR notation, such as 10.32.0.0/16, not "10.0.0.0"`,
		"preflight --service-cidr 10/8":   "--service-subnet must be an address range",
		"join --node-ip 10.0.0.5/24":      "--node-ip must be an IP address",
		"init --ssh-port ssh":             "--ssh-port must be an integer",
		"init --ha=maybe":                 "--ha must be true or false",
		"apply --drain-timeout 5":         "--drain-timeout must be a duration with a unit",
		"join --node-name till_2":         `--node-name "till_2" is not a valid node name`,
		"join 127.0.0.1 --node-name a..b": `--node-name "a..b" is not a valid node name`,
	} {
		_, err := run(t, strings.Fields(line)...)
		require.ErrorContains(t, err, want, line)
	}
}

func TestTheVersionFlagMatchesTheVersionCommand(t *testing.T) {
	want, err := run(t, "version")
	require.NoError(t, err)
	got, err := run(t, "--version")
	require.NoError(t, err)
	require.Equal(t, want, got)
}
