// Package maintenance is yurt-maintenance, which looks after one control plane: it takes backups,
// renews certificates and defragments etcd.
package maintenance

import (
	"fmt"
	"net/netip"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

const (
	// Name is that of the program and its unit, and begins the name under which it holds the host's lock.
	Name = "yurt-maintenance"
	// Program is the path of the program on a control plane.
	Program = nodeconfig.ProgramDir + Name
	// SettingsFile holds the Settings.
	SettingsFile = nodeconfig.ConfigDir + "/maintenance.yaml"
)

// SettingsType is the format of SettingsFile.
func SettingsType() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: nodeconfig.APIVersion, Kind: "MaintenanceConfig"}
}

// Settings are what yurtadm tells the program. It is restarted when they change.
type Settings struct {
	metav1.TypeMeta `json:",inline"`
	Cluster         string `json:"cluster"`
	Kubernetes      string `json:"kubernetes"`
	// Node and Address are this host's in the cluster.
	Node        string     `json:"node"`
	Address     netip.Addr `json:"address"`
	EtcdDataDir string     `json:"etcdDataDir"`

	Backup       backup.Policy               `json:"backup"`
	Certificates staticpod.CertificatePolicy `json:"certificates"`

	// ProgramDigest is not read. With it, a new program changes the settings.
	ProgramDigest string `json:"programDigest"`
}

// LoadSettings reads SettingsFile. It passes over fields that it does not know.
func LoadSettings() (s Settings, err error) {
	data, err := os.ReadFile(SettingsFile)
	if err == nil {
		err = yaml.Unmarshal(data, &s)
	}
	if err == nil && s.TypeMeta != SettingsType() {
		err = fmt.Errorf("it has the format %q, and this program reads %q", s.APIVersion, SettingsType().APIVersion)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w; run yurtadm apply", SettingsFile, err)
	}
	return s, nil
}
