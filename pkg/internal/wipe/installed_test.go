package wipe

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const etcdManifest = `apiVersion: v1
kind: Pod
spec:
  containers:
  - command: [etcd, --data-dir=/data/my etcd]
    name: etcd
  volumes:
  - hostPath: {path: /etc/kubernetes/pki/etcd, type: DirectoryOrCreate}
    name: etcd-certs
  - hostPath:
      path: /data/my
        etcd
      type: DirectoryOrCreate
    name: etcd-data
`

func TestTheDataDirectoryIsTheManifestsVolume(t *testing.T) {
	require.Equal(t, "/data/my etcd", manifestDataDir([]byte(etcdManifest)))
	for _, manifest := range []string{"", "{", "spec: {volumes: [{name: etcd-data, emptyDir: {}}]}"} {
		require.Empty(t, manifestDataDir([]byte(manifest)))
	}
}

// The install record lists what yurtadm put on a host outside its fixed paths.
func TestNewerOrCorruptInstallRecordIsRejected(t *testing.T) {
	record, err := parseInstallRecord([]byte(`{"version":1,"etcdDataDirs":["/data/etcd"]}`))
	require.NoError(t, err)
	require.Equal(t, []string{"/data/etcd"}, record.EtcdDataDirs)
	for data, want := range map[string]string{
		`{"version":2,"etcdDataDirs":{}}`:    "has version 2",
		`{"version":1,"etcdDataDirs":[""]}`:  "is corrupt",
		`{"version":1,"etcdDataDirs":["a"]}`: "is corrupt",
		`{"version":1`:                       "is corrupt",
		`{}`:                                 "is corrupt",
	} {
		_, err := parseInstallRecord([]byte(data))
		require.ErrorContains(t, err, want, data)
	}
}

func TestScriptsUseThePathOfTheClusterRecordCopy(t *testing.T) {
	require.Contains(t, pathsScript, "\nrecord_copy="+nodeconfig.RecordCopyFile+"\n")
}
