package migrate

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/templates"
)

func TestSitePortsAreAddedAsApplyWouldAndAFailedReloadIsRepeated(t *testing.T) {
	const gossipPort, downloadSharingPort = 7450, 7451
	earlier := templates.Ports{TCP: []uint16{10250}, UDP: []uint16{8472}}
	current := templates.Ports{TCP: []uint16{10250, gossipPort, downloadSharingPort}, UDP: []uint16{gossipPort, downloadSharingPort, 8472}}
	for file, render := range map[string]func(templates.Ports) ([]byte, error){
		"/etc/ufw/applications.d/yurtadm":     func(p templates.Ports) ([]byte, error) { return templates.UFWProfile(p).Render() },
		"/etc/firewalld/services/yurtadm.xml": func(p templates.Ports) ([]byte, error) { return templates.FirewalldService(p).Render() },
	} {
		host, reloads := Host{Root: t.TempDir()}, 0
		before, err := render(earlier)
		require.NoError(t, err)
		require.NoError(t, host.write(file, 0o644, string(before)))
		require.Error(t, host.OpenSitePorts(t.Context(), func(context.Context, string) error { return errors.New("busy") }))
		for range 2 {
			require.NoError(t, host.OpenSitePorts(t.Context(), func(context.Context, string) error { reloads++; return nil }))
		}
		require.Equal(t, 1, reloads)
		want, err := render(current)
		require.NoError(t, err)
		got, err := host.read(file)
		require.NoError(t, err)
		require.Equal(t, string(want), got)
	}
}
