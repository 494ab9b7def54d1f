package address

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
	"github.com/yurtadm/yurtadm/pkg/internal/node/systemd"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	kubeletFlagsFile = "/var/lib/kubelet/kubeadm-flags.env"
	unitDir          = "/etc/systemd/system/"
)

func (f *Watcher) path(file string) string { return filepath.Join(f.Root, file) }

func (f *Watcher) writeSettings(address netip.Addr) error {
	f.SettingsLock.Lock()
	defer f.SettingsLock.Unlock()
	config, err := f.readSettings()
	if err != nil {
		return err
	}
	config.Address = address
	data, err := yaml.Marshal(config)
	if err == nil {
		_, err = durable.Write(f.SettingsFile, 0o644, data)
	}
	return err
}

func (f *Watcher) readSettings() (nodeconfig.Config, error) {
	data, err := os.ReadFile(f.SettingsFile)
	if err != nil {
		return nodeconfig.Config{}, err
	}
	config, err := nodeconfig.Parse(data)
	if err != nil {
		return config, fmt.Errorf("%s: %w", f.SettingsFile, err)
	}
	return config, nil
}

// writeUnitFiles gives the kubelet and konnectivity-agent the address in config, with the same bytes as yurtadm apply.
func (f *Watcher) writeUnitFiles(config nodeconfig.Config) error {
	kubeconfig := nodeconfig.KubeletKubeconfig
	if config.Edge {
		kubeconfig = "/etc/kubernetes/kubelet-hub.conf" // points to yurthub
	}
	return errors.Join(
		f.edit(systemd.Kubelet, []string{kubeconfig, nodeconfig.KubeletDropIns + "/10-yurtadm.conf"},
			kubeletFlagsFile, `--node-ip=[^\s"]*`, "--node-ip="+config.Address.String()),
		f.edit(systemd.KonnectivityAgent, nil,
			nodeconfig.TunnelHostsFile, `(?m)^\S+ `+regexp.QuoteMeta(config.Name)+`$`, config.Address.String()+" "+config.Name),
	)
}

// edit replaces a pattern in a file that a systemd unit reads. It also updates YURTADM_SETTINGS in the unit's drop-in:
// a digest by which yurtadm apply checks that the unit was restarted after its files changed. That digest covers
// otherFiles, file and the unit file, in this order. If it did not match before, it is left for apply to repair.
func (f *Watcher) edit(unit string, otherFiles []string, file, pattern, replacement string) error {
	var errs []error
	read := func(file string) string {
		data, err := os.ReadFile(f.path(file))
		if !errors.Is(err, fs.ErrNotExist) { // A join that has not finished writes the file later.
			errs = append(errs, err)
		}
		return string(data)
	}
	otherSums := strings.Join(lists.Map(otherFiles, func(other string) string { return sum(read(other)) }), "")
	dropInFile := unitDir + unit + ".d/10-yurtadm.conf"
	before, unitSum, dropIn := read(file), sum(read(unitDir+unit)), read(dropInFile)
	after := regexp.MustCompile(pattern).ReplaceAllLiteralString(before, replacement)
	if err := errors.Join(errs...); err != nil || after == before {
		return err
	}
	digest := func(text string) string { return "YURTADM_SETTINGS=" + sum(otherSums + sum(text) + unitSum)[:16] }
	if updated := strings.Replace(dropIn, digest(before), digest(after), 1); updated != dropIn {
		if _, err := durable.Write(f.path(dropInFile), 0o644, []byte(updated)); err != nil {
			return err
		}
	}
	_, err := durable.Write(f.path(file), 0o644, []byte(after))
	return err
}

func sum(text string) string {
	digest := sha256.Sum256([]byte(text))
	return hex.EncodeToString(digest[:])
}
