package cni

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPortmapUsesOurNFTOnlyIfTheHostHasNone(t *testing.T) {
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
	}
	in := newInstaller(t)
	// NFTRoot stands for the container's root, from which nft is copied. PluginsOnly skips the CNI configuration.
	in.NFTRoot, in.PluginsOnly = t.TempDir(), true
	write(in.Source+"/portmap", "#!/bin/sh\nnft list tables\n")
	write(in.NFTRoot+"/lib64/ld-linux-x86-64.so.2", "#!/bin/sh\necho \"$@\"\n")
	write(in.NFTRoot+"/lib/libnftables.so.1", "library")
	write(in.NFTRoot+"/usr/sbin/nft", "program")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	require.NoError(t, in.Run(ctx, func() error { stop(); return nil }))

	hostPath, lib := t.TempDir(), in.BinDir+"/yurt-nft/lib"
	runPortmap := func() string {
		cmd := exec.CommandContext(t.Context(), filepath.Join(in.BinDir, portmapWrapper))
		cmd.Env = []string{"PATH=" + hostPath}
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	require.Equal(t, "--library-path "+lib+" "+lib+"/nft list tables\n", runPortmap())
	require.FileExists(t, lib+"/libnftables.so.1")
	require.FileExists(t, lib+"/nft")
	write(hostPath+"/nft", "#!/bin/sh\necho host\n")
	require.Equal(t, "host\n", runPortmap())
}

func TestNoLibraryIsCopiedFromADistribution(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(root+"/usr/lib", 0o755))
	require.NoError(t, os.WriteFile(root+"/usr/lib/libnftables.so.1", nil, 0o644))
	require.NoError(t, os.Symlink("usr/lib", root+"/lib"))
	require.Empty(t, listNFTFiles(root))
}
