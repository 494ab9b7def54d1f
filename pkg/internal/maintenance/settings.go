// Package maintenance implements yurt-maintenance, which runs on each control plane: it takes backups,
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
	// Name is the name of the program and its unit, and the prefix of its name as holder of the host lock
	// (nodeconfig.LockFile).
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

// Settings are the configuration that yurtadm writes. The program is restarted when they change.
type Settings struct {
	metav1.TypeMeta `json:",inline"`
	// Cluster and Kubernetes are the cluster's name and Kubernetes version, which each backup records.
	Cluster    string `json:"cluster"`
	Kubernetes string `json:"kubernetes"`
	// Node and Address are this host's node name and IP address.
	Node        string     `json:"node"`
	Address     netip.Addr `json:"address"`
	EtcdDataDir string     `json:"etcdDataDir"`

	Backup       backup.Policy               `json:"backup"`
	Certificates staticpod.CertificatePolicy `json:"certificates"`

	// ProgramDigest is not read. It makes the settings change, and so forces a restart, when the program changes.
	ProgramDigest string `json:"programDigest"`
}

// LoadSettings reads SettingsFile. It ignores unknown fields.
func LoadSettings() (s Settings, err error) {
	data, err := os.ReadFile(SettingsFile)
	if err == nil {
		err = yaml.Unmarshal(data, &s)
	}
	if err == nil && s.TypeMeta != SettingsType() {
		err = fmt.Errorf("it has the format %q, but this program supports %q", s.APIVersion, SettingsType().APIVersion)
	}
	if err != nil {
		return s, fmt.Errorf("%s: %w; run yurtadm apply", SettingsFile, err)
	}
	return s, nil
}
