//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
)

func (d defaultSettingsSuite) deletionNeedsConfirmation(t *testing.T) {
	reset := d.command(t.Context(), repoPath(t, "bin", "yurtadm"), "reset", "--all")
	reset.Stdin = strings.NewReader("n\n")
	out, err := reset.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "add --yes")

	out, err = d.command(t.Context(), kubectlProgram(t), "delete", "nodepool", "two").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(out), "pool two still has nodes")

	// A file that names the pool only in spec.hosts does not change the pool's settings.
	d.yurtadm(t, "pool", "create", "two", "--labels", "ring=1")
	require.Zero(t, d.plan(t, d.writeClusterfile(t, d.baseClusterfile(t))).exitStatus)

	exported := d.yurtadmOutput(t, "config", "export")
	// Two operators export the Clusterfile. After one has applied a change, the other's file is outdated.
	theirs, ours := d.writeFile(t, "Theirs", strings.Replace(exported, `ring: "1"`, `ring: "2"`, 1)), d.writeFile(t, "Ours", exported)
	d.dryRun(t, "apply", "-f", theirs).find(t, "change-setting", "two", "ring=1", "ring=2")
	d.yurtadm(t, "apply", "-f", theirs)
	d.requireFailure(t, []string{"apply", "-f", ours}, "another file has been applied since", "the cluster has ring=2, and this file has ring=1")
	require.Contains(t, d.yurtadm(t, "apply", "-f", theirs), "nothing to do")
}

func (d defaultSettingsSuite) upgradesKeepTheirBackups(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	next := d.baseClusterfile(t)
	// Change the scheduler's binary, but keep the tag of its container image.
	program, err := os.ReadFile(repoPath(t, "dist", "parts", "amd64", "kubernetes-1.36", "kube-scheduler"))
	require.NoError(t, err)
	program = append(program, 0)
	next.image = d.deriveImage(t, next.image, "LABEL org.opencontainers.image.title=next\nCONTAINER registry.k8s.io/kube-scheduler:v1.36.8 kube-scheduler", map[string][]byte{"kube-scheduler": program})
	next.extraYAML = "  backup: {schedule: 1m, keep: 2, recipients: [" + key.Recipient().String() + "]}\n"
	before := d.leafCertificates(t, "cp1")
	d.yurtadm(t, "apply", "-f", d.writeClusterfile(t, next))
	d.requireRenewed(t, "cp1", before)
	require.Equal(t, sha256sumOutput(program), d.runOn(t, "cp1", "sha256sum </proc/$(pidof kube-scheduler)/exe"))
	d.yurtadm(t, "upgrade", "--all", "--image", d.baseClusterfile(t).image)
	backups := d.awaitBackups(t, "pre-upgrade", 2)
	require.Len(t, backups, 2)
	require.NoDirExists(t, filepath.Join(d.home, ".yurtadm", "backups"))

	// The backup contains the cluster image, so restore works even if the image store has lost that image.
	d.runOn(t, "cp1", "rm /var/lib/yurtadm/store/blobs/sha256/"+strings.TrimPrefix(d.status(t).Image.Digest, "sha256:"))
	restore := []string{"restore", backups[0].Name, "--yes"}
	d.requireFailure(t, restore, "is encrypted")
	d.yurtadm(t, append(restore, "--identity", d.writeFile(t, "age.key", key.String()))...)
	d.connect(t)
	require.NotContains(t, d.yurtadmOutput(t, "config", "export"), "recipients")
}
