// Package migrate updates the files that an earlier yurtadm wrote on a host. A node that joined by token
// receives only new programs, so yurt-node does this. Each result also works with the earlier programs, in
// case of a rollback.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	runDir = "/run/yurtadm"
	// restartDir has a marker file for each unit that needs a restart. A reboot restarts all units and empties the
	// directory.
	restartDir = runDir + "/restart"
	yurthubDir = "/var/lib/yurthub"
)

// Host is the machine to update.
type Host struct {
	// Root is the directory that is used as /.
	Root string
	// Restart reloads systemd, and restarts the given units if they are running. It does not wait for them.
	Restart func(ctx context.Context, units []string) error
}

// Local returns the machine that this process runs on.
func Local() Host { return Host{Root: "/", Restart: systemd.TryRestart} }

// Run applies the pending migrations. It changes nothing on a host that is up to date.
func (h Host) Run(ctx context.Context) error {
	if err := os.MkdirAll(h.path(runDir), 0o700); err != nil {
		return err
	}
	err := errors.Join(h.restrictDirs(), h.updateUnits(), h.updateKubeletKubeconfig(), h.replaceYurthubCertificate())
	return errors.Join(err, h.restartPending(ctx))
}

// restrictDirs hides the API view's socket and the names in yurthub's cache from other users. Pods mount the
// socket's own directory, so they do not need access to runDir.
func (h Host) restrictDirs() error {
	var failures []error
	for _, dir := range []string{runDir, yurthubDir + "/cache", yurthubDir + "/pki"} {
		info, err := os.Stat(h.path(dir))
		if err == nil && info.Mode().Perm() != 0o700 {
			err = os.Chmod(h.path(dir), 0o700)
		}
		failures = append(failures, ignoreMissing(err))
	}
	return errors.Join(failures...)
}

// updateUnits makes yurthub and konnectivity-agent verify the control planes' server name instead of 127.0.0.1, and
// lowers the agent's log level.
func (h Host) updateUnits() error {
	const restartLine, unsetProxyLine = "Restart=always\n", "UnsetEnvironment=HTTPS_PROXY https_proxy\n"
	const agentLine = "ExecStart=/usr/local/bin/konnectivity-agent \\\n"
	var failures []error
	for _, unit := range []struct{ name, hosts, flag, settings string }{
		{systemd.Yurthub, nodeconfig.YurthubHostsFile, "--server-addr=https://", "ExecStartPre=systemctl --quiet is-active yurt-node\nUMask=0077\n" +
			"BindReadOnlyPaths=" + nodeconfig.YurthubHostsFile + ":/etc/hosts\n" + unsetProxyLine},
		{systemd.KonnectivityAgent, nodeconfig.TunnelHostsFile, "--proxy-server-host=", unsetProxyLine},
	} {
		file := "/etc/systemd/system/" + unit.name
		text, err := h.read(file)
		if err == nil && strings.Contains(text, unit.flag+"127.0.0.1") {
			if err = h.addServerName(unit.hosts); err == nil {
				edits := strings.NewReplacer(unit.flag+"127.0.0.1", unit.flag+nodeconfig.ControlPlaneServerName, restartLine, unit.settings+restartLine,
					agentLine, agentLine+"  --v=2 \\\n")
				err = h.write(file, 0o644, edits.Replace(text), unit.name)
			}
		}
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (h Host) addServerName(hostsFile string) error {
	text, err := h.read(hostsFile)
	if err != nil || strings.Contains(text, nodeconfig.ControlPlaneHostsLine) {
		return err
	}
	return h.write(hostsFile, 0o644, text+nodeconfig.ControlPlaneHostsLine+"\n")
}

func (h Host) updateKubeletKubeconfig() error {
	if _, err := os.Stat(h.path("/etc/systemd/system", systemd.Yurthub)); err == nil {
		return h.updateKubeconfig(nodeconfig.KubeletKubeconfig) // This kubelet uses another kubeconfig, which points to yurthub.
	}
	return h.updateKubeconfig(nodeconfig.KubeletKubeconfig, systemd.Kubelet)
}

// UpdateAdminKubeconfigs sets the TLS server name in the admin kubeconfigs. Call it periodically: kubeadm may
// rewrite them at any time, and cannot set a server name.
func (h Host) UpdateAdminKubeconfigs() error {
	return errors.Join(h.updateKubeconfig("/etc/kubernetes/admin.conf"), h.updateKubeconfig("/etc/kubernetes/super-admin.conf"))
}

// updateKubeconfig adds tls-server-name to a kubeconfig, at the position where client-go would write it, so that
// `yurtadm apply` finds no drift. readers are the systemd units to restart after a change.
func (h Host) updateKubeconfig(file string, readers ...string) error {
	const indent, key = "    ", "tls-server-name: "
	server := fmt.Sprintf("\n%sserver: https://127.0.0.1:%d\n", indent, nodeconfig.BalancerPort)
	text, err := h.read(file)
	if err != nil || !strings.Contains(text, server) || strings.Contains(text, key) {
		return err
	}
	return h.write(file, 0o600, strings.ReplaceAll(text, server, server+indent+key+nodeconfig.ControlPlaneServerName+"\n"), readers...)
}

func (h Host) path(names ...string) string { return filepath.Join(h.Root, filepath.Join(names...)) }

// read returns "" for a file that is missing.
func (h Host) read(file string) (string, error) {
	data, err := os.ReadFile(h.path(file))
	return string(data), ignoreMissing(err)
}

// write first creates restart markers for the units that read the file, so that a crash does not lose their restart.
func (h Host) write(file string, mode fs.FileMode, text string, readers ...string) error {
	for _, unit := range readers {
		if _, err := durable.Write(h.path(restartDir, unit), 0o600, nil); err != nil {
			return err
		}
	}
	_, err := durable.Write(h.path(file), mode, []byte(text))
	return err
}

// restartPending restarts the units that have a marker file in restartDir.
func (h Host) restartPending(ctx context.Context) error {
	var units []string
	for _, unit := range []string{systemd.Yurthub, systemd.KonnectivityAgent, systemd.Kubelet} {
		if _, err := os.Stat(h.path(restartDir, unit)); err == nil {
			units = append(units, unit)
		}
	}
	if len(units) == 0 {
		return nil
	}
	if err := h.Restart(ctx, units); err != nil {
		return err
	}
	return os.RemoveAll(h.path(restartDir))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
