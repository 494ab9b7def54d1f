package yurtadm

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
)

const oneHost = "apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec:\n  image: site.tar.gz\n  hosts: [{ips: [127.0.0.1], roles: [master]}]\n"

func runWithInput(ctx context.Context, in io.Reader, args ...string) (string, error) {
	var out strings.Builder
	cmd := NewCommand()
	cmd.SetArgs(args)
	cmd.SetIn(in)
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(ctx)
	return out.String(), err
}

func TestEveryCommandThatReadsAFileByFlagReadsStandardInput(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("YURTADM_HOME", t.TempDir())
	script := filepath.Join(imagetest.Files{"patch.sh": "true\n"}.Write(t), "patch.sh")
	requiredArgs := map[string]string{
		"pool run": "--pool a --script " + script, "pool runs show": "a", "pool runs stop": "a", "pool runs retry": "a",
		"join": "--pool a --hosts 127.0.0.1", "reset": "--all", "upgrade": "--all --image a.tar", "backup": "-o a", "restore": "a",
		"image build": ".", "image lock": ".", "image list": "--store", "image rm": "--store a", "image add": "a.tar",
		"node logs": "a", "node shell": "a", "node reboot": "a", "node remove": "a", "pool create": "a", "pool set": "a b.c=d", "pool delete": "a", "pool move": "a --pool a", "token delete": "a", "rollout request": "--node a",
		"user add": "a --role viewer", "user remove": "a",
	}
	tried := 0
	for _, cmd := range allCommands(NewCommand()) {
		name := strings.TrimPrefix(cmd.CommandPath(), "yurtadm ")
		if cmd.Flag("file") == nil || name == "config init" {
			continue
		}
		more, listed := requiredArgs[name]
		if !listed && cmd.Flag("pool") != nil {
			more = "--pool a"
		}
		_, err := runWithInput(t.Context(), strings.NewReader("\nwrong\n"), strings.Fields(name+" --file - "+more)...)
		require.ErrorContains(t, err, "<stdin>:2: ", name)
		tried++
	}
	require.Greater(t, tried, 25)
}

func TestConfigViewAcceptsAnArgumentAFlagOrStandardInput(t *testing.T) {
	dir := imagetest.Files{"Clusterfile": oneHost, "north/other": oneHost}.Write(t)
	t.Chdir(dir)
	for line, subdir := range map[string]string{"": "", "-": "", "-f -": "", "north/other": "north", "-f north/other": "north"} {
		out, err := runWithInput(t.Context(), strings.NewReader(oneHost), strings.Fields("config view "+line)...)
		require.NoError(t, err, line)
		require.Contains(t, out, filepath.Join(dir, subdir, "site.tar.gz"), line)
	}
	_, err := run(t, "config", "view", "Clusterfile", "-f", "north/other")
	require.ErrorContains(t, err, "two files were specified")
	_, err = runWithInput(t.Context(), strings.NewReader(""), "config", "view", "-")
	require.ErrorContains(t, err, "<stdin>: no document has kind: Cluster")
}

func TestAKubefileFromStandardInputUsesTheContextAndItsLockFile(t *testing.T) {
	runImage := newImageRunner(t, imagetest.Files{"site/Kubefile": "FROM scratch\nCOPY a /opt/a", "site/a": "a"})
	_, err := runImage("build site -o base.tar.gz")
	require.NoError(t, err)
	build := func() (string, error) {
		return runWithInput(t.Context(), strings.NewReader("FROM ../base.tar.gz\nCOPY a /opt/b"), "image", "build", "site", "--file", "-")
	}
	_, err = build()
	require.NoError(t, err)
	out, err := runImage("inspect site")
	require.NoError(t, err)
	require.Regexp(t, "(?s)/opt/a.*/opt/b", out)

	require.NoError(t, os.WriteFile("site/Kubefile.lock", []byte("version: 9"), 0o644))
	_, err = build()
	require.ErrorContains(t, err, "site/Kubefile.lock: it has version 9")
}

func TestAnInterruptCancelsTheWaitForStandardInput(t *testing.T) {
	in, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := runWithInput(ctx, in, "config", "view", "-")
	require.ErrorIs(t, err, context.Canceled)
}
