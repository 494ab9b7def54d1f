package provision

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps"
	"github.com/yurtadm/yurtadm/pkg/internal/node/migrate"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/templates"
)

// yurtadm has no SSH access to a node that joined by token, so yurt-node itself updates the files that an earlier
// yurtadm wrote there. testdata/released has those earlier units.
func TestTokenNodeMigratesToSameFilesAsSSHInstall(t *testing.T) {
	const hub, agent, admin = "yurthub.service", "konnectivity-agent.service", "/etc/kubernetes/admin.conf"
	for kind, c := range map[string]struct{ units, restarts []string }{
		"edge":  {[]string{hub, agent}, []string{hub, agent}},
		"cloud": {[]string{agent}, []string{agent, "kubelet.service"}},
	} {
		t.Run(kind, func(t *testing.T) {
			var restarted []string
			failure := errors.New("systemd is busy")
			h := migrate.Host{Root: t.TempDir(), Restart: func(_ context.Context, units []string) error {
				if failure == nil {
					restarted = append(restarted, units...)
				}
				return failure
			}}
			must := func(data []byte, err error) string {
				require.NoError(t, err)
				return string(data)
			}
			read := func(file string) string { return must(os.ReadFile(h.Root + file)) }
			write := func(file, text string) {
				require.NoError(t, os.MkdirAll(filepath.Dir(h.Root+file), 0o755))
				require.NoError(t, os.WriteFile(h.Root+file, []byte(text), 0o600))
			}
			for _, unit := range c.units {
				write(steps.UnitDir+unit, must(os.ReadFile("testdata/released/"+unit)))
			}
			write(nodeconfig.TunnelHostsFile, "127.0.0.1 localhost\n")
			for _, file := range []string{nodeconfig.KubeletKubeconfig, admin} {
				write(file, must(render.KubeconfigFor(clientcmdapi.Cluster{Server: "https://127.0.0.1:7445", CertificateAuthority: nodeconfig.CACert}, render.KubeletUser())))
			}

			require.ErrorIs(t, h.Run(t.Context()), failure)
			failure = nil
			for range 2 {
				require.NoError(t, errors.Join(h.Run(t.Context()), h.UpdateAdminKubeconfigs()))
			}
			require.Equal(t, c.restarts, restarted)

			comments := regexp.MustCompile(`(?m)^#.*\n`)
			for _, unit := range c.units {
				want := must(templates.Unit{File: templates.UnitName(unit), Name: "{{.Name}}", Pool: "{{.Pool}}"}.Render())
				require.Equal(t, comments.ReplaceAllString(want, ""), comments.ReplaceAllString(read(steps.UnitDir+unit), ""))
				require.Contains(t, read(regexp.MustCompile(`BindReadOnlyPaths=(.*):`).FindStringSubmatch(want)[1]), "127.0.0.1 "+nodeconfig.ControlPlaneServerName+"\n")
			}
			want := must(render.NodeKubeconfig(nodeconfig.CACert, render.KubeletUser()))
			require.Contains(t, want, "tls-server-name: "+nodeconfig.ControlPlaneServerName)
			require.Equal(t, []string{want, want}, []string{read(nodeconfig.KubeletKubeconfig), read(admin)})
		})
	}
}
