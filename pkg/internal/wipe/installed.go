package wipe

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
)

const (
	// installedFile holds the installRecord as JSON. It is in the directory that a reset removes last, so an
	// interrupted reset still has it.
	installedFile    = "/etc/yurtadm/installed.json"
	installedVersion = 1
)

// installRecord lists what yurtadm put on a host outside the fixed paths that a reset always removes (paths.sh).
type installRecord struct {
	Version      int      `json:"version"`
	EtcdDataDirs []string `json:"etcdDataDirs"`
}

// RecordEtcdDataDirs records on a host that etcd will store data in these directories, so that a reset removes it. It adds
// to the existing list, and must be called after SaveHostState.
func RecordEtcdDataDirs(ctx context.Context, h host.Host, dirs ...string) error {
	record, missing, err := findUnrecordedDirs(ctx, h, dirs)
	if err != nil || len(missing) == 0 {
		return err
	}
	// Writing would create the directory, which marks the host as managed without a saved host state.
	switch managed, err := host.CheckCondition(ctx, h, `[ -d "$1" ]`, path.Dir(installedFile)); {
	case err != nil:
		return err
	case !managed:
		return fmt.Errorf("cannot record %q for a later reset, as the host's state has not been saved", missing)
	}
	record.EtcdDataDirs = append(record.EtcdDataDirs, missing...)
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return h.Write(ctx, host.NewFile(installedFile, 0o644, data))
}

// AreEtcdDataDirsRecorded reports whether RecordEtcdDataDirs has nothing to do. It changes nothing.
func AreEtcdDataDirsRecorded(ctx context.Context, h host.Host, dirs ...string) (bool, error) {
	_, missing, err := findUnrecordedDirs(ctx, h, dirs)
	return err == nil && len(missing) == 0, err
}

// findUnrecordedDirs returns the content of installedFile, and those of dirs that it does not list.
func findUnrecordedDirs(ctx context.Context, h host.Host, dirs []string) (record installRecord, missing []string, err error) {
	data, err := host.Output(ctx, h, host.Script(`[ ! -e "$1" ] || cat "$1"`, installedFile))
	if err != nil {
		return installRecord{}, nil, err
	}
	if record, err = parseInstallRecord(data); err != nil {
		return installRecord{}, nil, err
	}
	for _, dir := range dirs {
		if !isHostPath(dir) {
			return installRecord{}, nil, fmt.Errorf("the data directory %q is not an absolute path", dir)
		}
		if dir = path.Clean(dir); !slices.Contains(record.EtcdDataDirs, dir) && !slices.Contains(missing, dir) {
			missing = append(missing, dir)
		}
	}
	return record, missing, nil
}

func isHostPath(dir string) bool { return path.IsAbs(dir) && !strings.ContainsRune(dir, 0) }

// parseInstallRecord treats empty data as an empty record.
func parseInstallRecord(data []byte) (installRecord, error) {
	if len(data) == 0 {
		return installRecord{Version: installedVersion}, nil
	}
	var record installRecord
	err := json.Unmarshal(data, &record)
	switch {
	case record.Version > installedVersion:
		return installRecord{}, fmt.Errorf("%s has version %d, but this yurtadm supports only version %d\nuse the yurtadm that installed this host, or a later one",
			installedFile, record.Version, installedVersion)
	case err != nil || record.Version != installedVersion || slices.ContainsFunc(record.EtcdDataDirs, func(dir string) bool { return !isHostPath(dir) }):
		return installRecord{}, fmt.Errorf("%s, which lists etcd's data directories, is corrupt\nrepair it, or remove it", installedFile)
	}
	return record, nil
}

// etcdDataDirs returns the recorded directories and those in yurtadm's etcd manifests. A host that an earlier
// yurtadm installed has only the manifests.
func etcdDataDirs(ctx context.Context, h host.Host, inputs scriptInputs) ([]string, error) {
	manifests, err := inputs.call(ctx, h, "print_etcd_manifests")
	if err != nil {
		return nil, err
	}
	dirs := slices.Clone(inputs.installRecord.EtcdDataDirs)
	for manifest := range bytes.SplitSeq(manifests, []byte{0}) {
		if dir := manifestDataDir(manifest); isHostPath(dir) {
			dirs = append(dirs, path.Clean(dir))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs), nil
}

// manifestDataDir returns the host's directory that kubeadm's static pod mounts for etcd, or "". The
// flag --data-dir cannot be used, as it is a path in the container.
func manifestDataDir(manifest []byte) string {
	type volume struct {
		Name     string
		HostPath struct{ Path string }
	}
	var pod struct{ Spec struct{ Volumes []volume } }
	if yaml.Unmarshal(manifest, &pod) != nil {
		return ""
	}
	for _, v := range pod.Spec.Volumes {
		if v.Name == "etcd-data" {
			return v.HostPath.Path
		}
	}
	return ""
}
