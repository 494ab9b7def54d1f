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

// programFile is a file in a host's release.json.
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

// hostRelease is a host's release.json.
type hostRelease struct {
	Files    []programFile
	Settings json.RawMessage
}

func (d defaultsSuite) release(t *testing.T, host string) (r hostRelease) {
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

// writeStageInputScript returns the shell command that saves the release in the input format of yurt-node stage.
func (r hostRelease) writeStageInputScript(t *testing.T, path string) string {
	files, err := json.Marshal(r.Files)
	require.NoError(t, err)
	return fmt.Sprintf("cat >%s <<'END'\n{\"format\":1,\"files\":{%q:%s},\"settings\":%s}\nEND\n", path, runtime.GOARCH, files, r.Settings)
}

func (d defaultsSuite) storeIsRepaired(t *testing.T) {
	const blobs = "/var/lib/yurtadm/store/blobs/sha256/"
	file, archive := d.writeClusterfile(t, d.layout(t)), writeShellImage(t, "example.com/spare:1", "echo spare")
	before := d.runOn(t, "cp1", "ls "+blobs)
	d.yurtadm(t, "image", "add", archive)
	var added string
	for name := range strings.FieldsSeq(d.runOn(t, "cp1", "ls "+blobs)) {
		if !strings.Contains(before, name) {
			added = name
		}
	}
	require.NotEmpty(t, added)
	kubelet := strings.TrimPrefix(d.release(t, "cp1").program(t, "kubelet").Blob.Digest, "sha256:")

	const damage, remove = "printf XXXX | dd bs=1 seek=20 conv=notrunc status=none of=", "rm "
	for _, fault := range []struct {
		command, blob string
		repair        []string
	}{
		{damage, kubelet, []string{"apply", "-f", file}},
		{remove, kubelet, []string{"apply", "-f", file}},
		{damage, kubelet, []string{"image", "add", d.layout(t).image}},
		{damage, added, []string{"image", "add", archive}},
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

// disconnectedNodeRollsBack stages a yurthub that is healthy on loopback and never reaches the API.
func (d defaultsSuite) disconnectedNodeRollsBack(t *testing.T) {
	const hub = "#!/bin/sh\nexec /opt/yurtadm/good/usr/local/bin/yurthub \"$@\" --server-addr=https://127.0.0.1:9\n"
	good, bad := d.release(t, "edge3"), d.release(t, "edge3")
	file := bad.program(t, "yurthub")
	file.Size, file.Digest = len(hub), fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(hub)))
	running := d.runOn(t, "edge3", runningProgramsScript)

	// stage does not download a file that is already in the releases directory.
	d.runOn(t, "edge3", good.writeStageInputScript(t, "/run/good.json")+bad.writeStageInputScript(t, "/run/bad.json")+
		"mkdir /opt/yurtadm/releases/spare; cat >/opt/yurtadm/releases/spare/yurthub <<'END'\n"+hub+"END\n"+
		"systemd-run -q --collect --unit stage-bad sh -c 'exec /usr/local/bin/yurt-node stage --attempt bad </run/bad.json'")
	d.awaitScript(t, "edge3", "[ -L /opt/yurtadm/trial ]")
	d.awaitScript(t, "edge3", `grep -q '"cutOffs":1' /opt/yurtadm/wanted/contact.json`)
	require.Contains(t, d.runOn(t, "edge3", "journalctl -u yurt-switch"), "Lease is not renewed")
	require.Equal(t, running, d.runOn(t, "edge3", runningProgramsScript))

	d.runOn(t, "edge3", "yurt-node stage --attempt good </run/good.json; rm -r /opt/yurtadm/releases/spare /run/good.json /run/bad.json")
}
