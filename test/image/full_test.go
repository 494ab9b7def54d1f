//go:build e2e && linux

package image

import (
	"bytes"
	"debug/elf"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Tests whose names start with TestFull are slow. Only `make test-images-full` runs them.

func TestFullAnImageTenTimesTheUsualSizeTakesUnder200MiB(t *testing.T) {
	usual, err := os.Stat(repositoryPath(t, "dist/edge-v1.36.tar"))
	require.NoError(t, err)
	const private = false
	r, u := startRegistry(t, private), newUser(t)
	size := 10 * usual.Size() / int64(len(u.inspect(repositoryPath(t, "dist/edge-v1.36.tar")).Architectures))
	u.write("big/Kubefile", "FROM scratch\nCOPY file-* /opt/\nCONTAINER example.com/big:1 layer")
	random := rand.NewChaCha8([32]byte{})
	for _, name := range []string{"file-1", "file-2", "layer"} {
		file, err := os.Create(u.path("big/" + name))
		require.NoError(t, err)
		_, err = io.CopyN(file, random, size/3)
		require.NoError(t, err)
		require.NoError(t, file.Close())
	}
	ref := r.host + "/big:1"
	for _, args := range [][]string{
		{"build", "big", "-o", "big.tar"}, {"verify", "big.tar"}, {"push", "big.tar", ref}, {"pull", ref}, {"save", ref, "-o", "big.tar"},
	} {
		u.image(args...)
		t.Logf("%s of %d MiB: %d MiB", args[0], size>>20, u.peakMemory>>20)
		require.Less(t, u.peakMemory, int64(200<<20), args[0])
	}
}

func TestFullKubernetes137HasItsOwnVersions(t *testing.T) {
	requireVersionsMatchGoMod(t, "dist/edge-v1.37.tar", "kubernetes-1.37", "etcd-3.7", "cni-plugins-1.9")
	require.Contains(t, newUser(t).changes(repositoryPath(t, "dist/edge-v1.36.tar"), repositoryPath(t, "dist/edge-v1.37.tar")), "daemon kube-proxy")
}

func TestFullEveryArm64ProgramHasThatArchitectureAndRuns(t *testing.T) {
	seen := map[string]bool{}
	for _, image := range []string{"edge-v1.36", "demo-v1", "demo-v2", "edge-v1.37"} {
		a := unpack(t, repositoryPath(t, "dist/"+image+".tar"))
		require.NotEmpty(t, a.files("arm64"), "%s was built without arm64", image)
		for _, file := range a.files("arm64") {
			if !seen[file.Blob.Digest.Hex] {
				seen[file.Blob.Digest.Hex] = true
				root := t.TempDir()
				a.decompress(file.Blob, filepath.Join(root, file.Path))
				runAll(t, root)
			}
		}
		for _, container := range a.containers() {
			for _, layer := range a.layers(container, "arm64") {
				if !seen[layer.Digest.Hex] {
					seen[layer.Digest.Hex] = true
					root, layerTar := t.TempDir(), filepath.Join(t.TempDir(), "layer.tar")
					a.decompress(layer, layerTar)
					require.NoError(t, exec.Command("tar", "-C", root, "-xf", layerTar).Run())
					runAll(t, root)
				}
			}
		}
	}
}

// runAll checks the header of every executable file under root, and runs those that are not libraries.
func runAll(t *testing.T, root string) {
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.IsDir() || info.Mode()&0o100 == 0 {
			return err
		}
		t.Run(info.Name(), func(t *testing.T) {
			header, err := elf.Open(path)
			require.NoError(t, err)
			defer header.Close()
			require.Equal(t, elf.EM_AARCH64, header.Machine)
			if !strings.Contains(info.Name(), ".so.") {
				emulate(t, root, path)
			}
		})
		return nil
	}))
}

func emulate(t *testing.T, root, path string) {
	args, wantOutput := []string{"--version"}, `\d+\.\d+\.\d+`
	switch name := filepath.Base(path); {
	case name == "kubeadm" || name == "etcdutl":
		args = []string{"version"}
	case name == "kubectl":
		args = []string{"version", "--client"}
	case name == "containerd-shim-runc-v2":
		args = []string{"-v"}
	case strings.HasPrefix(name, "yurt-") || strings.HasPrefix(name, "konnectivity-"):
		args, wantOutput = []string{"--help"}, "Usage"
	case name == "nft": // it first opens a netfilter socket, which qemu-user does not support
		wantOutput = "nftables v|Unable to initialize Netlink socket"
	case name == "pause" || name == "hello":
		emulateUntilSIGTERM(t, path)
		return
	}
	out, err := exec.CommandContext(t.Context(), "qemu-aarch64", append([]string{"-L", root, path}, args...)...).CombinedOutput()
	if filepath.Base(path) != "nft" {
		require.NoError(t, err, "%s", out)
	}
	require.Regexp(t, wantOutput, string(out))
}

// emulateUntilSIGTERM starts a program that has no flags, in its own network namespace, and requires a clean exit.
func emulateUntilSIGTERM(t *testing.T, path string) {
	require.Eventually(t, func() bool {
		var log bytes.Buffer
		cmd := exec.Command("qemu-aarch64", path)
		cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if err := cmd.Start(); err != nil {
			t.Log(err)
			return false
		}
		// There is no way to know when its signal handler is installed, so retry if the signal was too early.
		time.Sleep(2 * time.Second)
		_ = cmd.Process.Signal(syscall.SIGTERM)
		err := cmd.Wait()
		t.Log(err, log.String())
		return err == nil
	}, time.Minute, time.Millisecond)
}
