package yurtadm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

func run(t *testing.T, args ...string) (string, error) {
	var out bytes.Buffer
	cmd := NewCommand()
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(&bytes.Buffer{})
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func TestARunLeavesAPrivateLogWithoutItsFlagsValues(t *testing.T) {
	home := t.TempDir()
	t.Setenv("YURTADM_HOME", home)
	for i := range 210 {
		require.NoError(t, os.MkdirAll(filepath.Join(home, "logs"), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(home, "logs", fmt.Sprintf("20200101T%06dZ-status-1.log", i)), nil, 0o600))
	}
	require.NoError(t, os.WriteFile(filepath.Join(home, "logs", "0-mine.log"), nil, 0o600))
	_, err := run(t, "init", "--ha", "--image", "x", "--control-plane", "127.0.0.1", "--passwd", "hunter2")
	require.ErrorContains(t, err, "--ha needs")

	logs, err := filepath.Glob(filepath.Join(home, "logs", "*"))
	require.NoError(t, err)
	require.Len(t, logs, 201)
	require.Equal(t, "0-mine.log", filepath.Base(logs[0]))
	text, err := os.ReadFile(logs[200])
	require.NoError(t, err)
	require.Regexp(t, `^yurtadm init .*--passwd .*\nError: --ha needs`, string(text))
	require.NotContains(t, string(text), "hunter2")
	info, err := os.Stat(logs[200])
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode())
}

func TestEachOutcomeHasItsOwnExitStatus(t *testing.T) {
	status := func(ctx context.Context, err error) int {
		exit, _ := errors.AsType[exitError](classifyError(ctx, err))
		return exit.status
	}
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, 130, status(interrupted, context.Canceled))
	require.ErrorContains(t, classifyError(interrupted, context.Canceled), "run the same command again")
	require.NoError(t, classifyError(interrupted, nil))
	require.Equal(t, 3, status(t.Context(), errors.Join(&failure.UnfinishedError{})))
	require.Zero(t, status(t.Context(), errors.New("refused")))
}

func TestTheShellCompletesClusters(t *testing.T) {
	const noFileCompletion = ":4\n" // cobra.ShellCompDirectiveNoFileComp
	home := t.TempDir()
	t.Setenv("YURTADM_HOME", home)
	for _, name := range []string{"markets", "shops"} {
		require.NoError(t, os.MkdirAll(filepath.Join(home, "clusters", name), 0o700))
		_, err := run(t, "config", "init", "--name", name, "-f", filepath.Join(home, "clusters", name, "Clusterfile"))
		require.NoError(t, err)
	}
	out, err := run(t, "__complete", "rollout", "status", "--cluster", "")
	require.NoError(t, err)
	require.Equal(t, "markets\nshops\n"+noFileCompletion, out)
	out, err = run(t, "__complete", "upgrade", "--cluster", "shops", "--pool", "")
	require.NoError(t, err)
	require.Equal(t, noFileCompletion, out, "it has no kubeconfig")
}

func TestTheShellCompletesImagesOnlyWhereAnImageIsExpected(t *testing.T) {
	for command, completes := range map[string]bool{"image rm": true, "image diff": true, "image inspect": true, "user remove": false} {
		cmd, _, err := NewCommand().Find(strings.Fields(command))
		require.NoError(t, err)
		require.Equal(t, completes, cmd.ValidArgsFunction != nil, command)
	}
}

func TestAnUnreachableAPIErrorHasTheNextStep(t *testing.T) {
	for _, apiErr := range []error{&kube.NoServerError{}, &net.OpError{Op: "read", Err: io.EOF}, newForbiddenError("kubernetes-admin")} {
		require.ErrorContains(t, classifyError(t.Context(), fmt.Errorf("store the record: %w", apiErr)), "run the same command again")
	}
}

func newForbiddenError(user string) error {
	return apierrors.NewForbidden(schema.GroupResource{Resource: "secrets"}, "", fmt.Errorf(`User %q cannot list resource "secrets"`, user))
}

func TestAMissingPermissionIsNotReportedAsAStartingAPIServer(t *testing.T) {
	text := classifyError(t.Context(), newForbiddenError("reader")).Error()
	require.Contains(t, text, `cannot list resource "secrets"`+"\npermission denied")
	require.NotContains(t, text, "starts")
}
