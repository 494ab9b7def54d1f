package yurtadm

import (
	"encoding/pem"
	"io"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
)

func TestEveryCommandThatPullsHasTheRegistryFlags(t *testing.T) {
	for _, line := range []string{"init", "preflight", "apply", "upgrade", "restore", "image add", "image build", "image pull"} {
		cmd, _, err := NewCommand().Find(strings.Fields(line))
		require.NoError(t, err)
		require.NoError(t, cmd.ParseFlags([]string{"--registry-ca=ca.crt", "--registry-mirror=docker.io=http://mirror.lan", "--plain-http=registry.lan:5000"}), line)
	}
}

func TestInitPullsThroughAMirrorWithAPrivateCA(t *testing.T) {
	origin, host := imagetest.Registry(t)
	image := newImageRunner(t, imagetest.Files{"site/Kubefile": "FROM scratch"})
	for _, line := range []string{"build site -o site.tar", "push site.tar " + host + "/site:v1"} {
		_, err := image(line)
		require.NoError(t, err)
	}
	mirror := httptest.NewTLSServer(origin.Config.Handler)
	defer mirror.Close()
	origin.Close()
	require.NoError(t, os.WriteFile("ca.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: mirror.Certificate().Raw}), 0o600))

	run := func(flags string) error {
		cmd := NewCommand()
		cmd.SetArgs(strings.Fields("init --control-plane 192.0.2.11 --image " + host + "/site:v1 --registry-mirror " + host + "=" + mirror.URL + flags))
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		return cmd.ExecuteContext(t.Context())
	}
	require.ErrorContains(t, run(""), "--registry-ca")
	// The image has no programs. That is detected after the pull and before any SSH login.
	require.ErrorContains(t, run(" --registry-ca ca.crt"), "build it FROM an edge image")
}
