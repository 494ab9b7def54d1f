//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// programFile is the entry for one file in release.json.
type programFile struct {
	Path   string `json:"path"`
	Mode   int    `json:"mode"`
	Size   int    `json:"size"`
	Digest string `json:"digest"`
	Blob   struct {
		MediaType string `json:"mediaType"`
		Size      int    `json:"size"`
		Digest    string `json:"digest"`
	} `json:"blob"`
}

// hostRelease is the content of release.json, which lists the files and settings of one release on a host.
type hostRelease struct {
	Files    []programFile
	Settings json.RawMessage
}

// lastGoodRelease returns the last release that passed its health checks on a host. The symbolic link
// /opt/yurtadm/good points to that release.
func (d defaultSettingsSuite) lastGoodRelease(t *testing.T, host string) (r hostRelease) {
	require.NoError(t, json.Unmarshal([]byte(d.runOn(t, host, "cat /opt/yurtadm/good/release.json")), &r))
	return r
}

func (r hostRelease) program(t *testing.T, name string) *programFile {
	for i, file := range r.Files {
		if file.Path == "/usr/local/bin/"+name {
			return &r.Files[i]
		}
	}
	require.FailNow(t, "the release does not contain "+name)
	return nil
}

// writeStageInputScript returns the shell command that saves the release in the input format of
// "yurt-node stage". That command downloads a release, and requests that the host switches to it.
func (r hostRelease) writeStageInputScript(t *testing.T, path string) string {
	files, err := json.Marshal(r.Files)
	require.NoError(t, err)
	return fmt.Sprintf("cat >%s <<'END'\n{\"format\":1,\"files\":{%q:%s},\"settings\":%s}\nEND\n", path, runtime.GOARCH, files, r.Settings)
}

func (d defaultSettingsSuite) storeIsRepaired(t *testing.T) {
	const blobs = "/var/lib/yurtadm/store/blobs/sha256/"
	// No pod uses the image "spare". It only adds blobs that are not part of the cluster image.
	file, archive := d.writeClusterfile(t, d.baseClusterfile(t)), writeShellImage(t, "example.com/spare:1", "echo spare")
	before := d.runOn(t, "cp1", "ls "+blobs)
	d.yurtadm(t, "image", "add", archive)
	var added string
	for name := range strings.FieldsSeq(d.runOn(t, "cp1", "ls "+blobs)) {
		if !strings.Contains(before, name) {
			added = name
		}
	}
	require.NotEmpty(t, added)
	kubelet := strings.TrimPrefix(d.lastGoodRelease(t, "cp1").program(t, "kubelet").Blob.Digest, "sha256:")

	const corrupt, remove = "printf XXXX | dd bs=1 seek=20 conv=notrunc status=none of=", "rm "
	for _, fault := range []struct {
		command, blob string
		repair        []string
	}{
		{corrupt, kubelet, []string{"apply", "-f", file}},
		{remove, kubelet, []string{"apply", "-f", file}},
		{corrupt, kubelet, []string{"image", "add", d.baseClusterfile(t).image}},
		{corrupt, added, []string{"image", "add", archive}},
		{remove, added, []string{"image", "add", archive}},
	} {
		d.runOn(t, "cp1", fault.command+blobs+fault.blob)
		out, _ := d.tryYurtadm(t, "status")
		require.Contains(t, out, "blob sha256:"+fault.blob+" of the image")
		require.NotContains(t, d.yurtadm(t, fault.repair...), "is already in the image store")
		require.Equal(t, fault.blob+"  -", d.runOn(t, "cp1", "sha256sum <"+blobs+fault.blob))
	}
	require.Contains(t, d.yurtadm(t, "image", "add", archive), "is already in the image store")
	d.yurtadm(t, "image", "rm", "--store", "example.com/spare:1")
}

// disconnectedNodeRollsBack switches a node to a release whose yurthub passes the local health checks but
// never reaches the API server. The node must roll back automatically.
func (d defaultSettingsSuite) disconnectedNodeRollsBack(t *testing.T) {
	const hub = "#!/bin/sh\nexec /opt/yurtadm/good/usr/local/bin/yurthub \"$@\" --server-addr=https://127.0.0.1:9\n"
	good, bad := d.lastGoodRelease(t, "edge3"), d.lastGoodRelease(t, "edge3")
	file := bad.program(t, "yurthub")
	file.Size, file.Digest = len(hub), fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(hub)))
	running := d.runOn(t, "edge3", runningProgramsScript)

	// yurt-node stage does not download a file that is already under /opt/yurtadm/releases, so write the bad
	// yurthub there. The value of --attempt is only an ID for the request.
	d.runOn(t, "edge3", good.writeStageInputScript(t, "/run/good.json")+bad.writeStageInputScript(t, "/run/bad.json")+
		"mkdir /opt/yurtadm/releases/spare; cat >/opt/yurtadm/releases/spare/yurthub <<'END'\n"+hub+"END\n"+
		"systemd-run -q --collect --unit stage-bad sh -c 'exec /usr/local/bin/yurt-node stage --attempt bad </run/bad.json'")
	// The symbolic link "trial" exists while the host runs a new release and checks its health.
	d.awaitScript(t, "edge3", "[ -L /opt/yurtadm/trial ]")
	// The link "wanted" points to the requested release. In its file contact.json, "cutOffs" counts the rollbacks
	// that happened because this release disconnected the host from the cluster.
	d.awaitScript(t, "edge3", `grep -q '"cutOffs":1' /opt/yurtadm/wanted/contact.json`)
	// yurt-switch is the systemd unit that switches releases and rolls back.
	require.Contains(t, d.runOn(t, "edge3", "journalctl -u yurt-switch"), "Lease is not renewed")
	require.Equal(t, running, d.runOn(t, "edge3", runningProgramsScript))

	d.runOn(t, "edge3", "yurt-node stage --attempt good </run/good.json; rm -r /opt/yurtadm/releases/spare /run/good.json /run/bad.json")
}
