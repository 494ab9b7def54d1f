package yurtadm

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
)

// newImageRunner changes to a directory with these files, sets an empty home directory, and returns a function
// that runs `yurtadm image`.
func newImageRunner(t *testing.T, files imagetest.Files) func(line string) (string, error) {
	t.Chdir(files.Write(t))
	t.Setenv("YURTADM_HOME", t.TempDir())
	t.Setenv("YURTADM_CACHE", t.TempDir())
	t.Setenv(passwordVariable, "")
	return func(line string) (string, error) {
		var out bytes.Buffer
		cmd := newImageCommand()
		cmd.SilenceUsage = true
		cmd.SetArgs(strings.Fields(line))
		cmd.SetOut(&out)
		cmd.SetErr(&out)
		err := cmd.ExecuteContext(t.Context())
		return out.String(), err
	}
}

func TestAnImageIsBuiltSignedAndTransferredIncrementally(t *testing.T) {
	run := newImageRunner(t, imagetest.Files{"site/Kubefile": "FROM scratch\nARG V=1\nCOPY $V /opt/data", "site/1": "one", "site/2,b": "two"})
	for _, step := range [][2]string{
		{"build site", `^Built site sha256:\w{64}\n$`},
		{"build site --build-arg V=2,b -o v2.tar", "^Built v2.tar "},
		{"keygen", "cosign.key"},
		{"sign v2.tar --key cosign.key", "^Signed v2.tar"},
		{"build site --build-arg V=2,b -o v2.tar", "^Built v2.tar "}, // nothing has changed, so the signature stays
		{"diff site v2.tar", `file amd64 +/opt/data +\w{12} -rw-r--r-- +\w{12}`},
		{"save v2.tar --since site -o delta.tar", "^Saved .*delta.tar"},
		{"load delta.tar --key cosign.pub -t site:v2", "^Loaded site:v2"},
		{"rm site", "^Removed site"},
		{"list", `SIGNATURES\nsite:v2 +\w{12} +- +amd64 .* 1\n$`},
		{"verify site:v2 --key cosign.pub", "is signed by the key"},
		{"verify site:v2", "was not checked for a signature"},
		{"inspect site:v2", `file +/opt/data +- +amd64`},
		{"inspect site:v2 --spdx", `"spdxVersion": "SPDX-2.3"`},
		{"rm site:v2", "^Removed"},
		{"list -o json", `^\[\]\n$`},
	} {
		out, err := run(step[0])
		require.NoError(t, err, step[0])
		require.Regexp(t, step[1], out, step[0])
	}
}

func TestCheckPrintsAKubefileWithoutDownloadingOrRunningAnything(t *testing.T) {
	run := newImageRunner(t, imagetest.Files{"Kubefile": "from missing.tar\r\n# A comment.\r\ncopy a \\\r\n  b\r\nRUN touch ran\r\n"})
	out, err := run("build --check . --allow-run")
	require.NoError(t, err)
	require.Equal(t, "FROM missing.tar\nCOPY a b\nRUN touch ran\n", out)
	cached, err := os.ReadDir(os.Getenv("YURTADM_CACHE"))
	require.NoError(t, err)
	require.Empty(t, cached)
}
