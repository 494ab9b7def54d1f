//go:build e2e

package e2e

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
)

// gitopsDocCode returns the code blocks of one language in a section of docs/gitops.md.
func gitopsDocCode(t *testing.T, heading, language string) (code string) {
	page, err := os.ReadFile(repoPath(t, "docs", "gitops.md"))
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(section, -1) {
		code += block[1]
	}
	require.NotEmpty(t, code, "the section %q has no %s block", heading, language)
	return code
}

// pipeline runs the jobs of docs/gitops.md.
type pipeline struct {
	*testSetup
	// links holds the path of each file that a job finds in its directory, by name.
	links map[string]string
}

// pipelineJob is a job that has ended.
type pipelineJob struct {
	dir, output string
	err         error
}

func (j pipelineJob) read(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(j.dir, name))
	require.NoError(t, err)
	return string(text)
}

// checkOut returns a new directory with the file, unless it is nil, and the links.
func (p pipeline) checkOut(t *testing.T, file *exportedClusterfile) string {
	dir := t.TempDir()
	for name, path := range p.links {
		require.NoError(t, os.Symlink(path, filepath.Join(dir, name)))
	}
	if file != nil {
		text, err := yaml.Marshal(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "Clusterfile"), append(text, file.laterDocuments...), 0o600))
	}
	return dir
}

// tryJob runs a section's commands in a new checkout, with an empty home directory and no SSH key.
func (p pipeline) tryJob(t *testing.T, heading string, file *exportedClusterfile) pipelineJob {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), p.timeout(8*time.Minute))
	defer cancel()
	dir := p.checkOut(t, file)
	runner := &testSetup{lab: p.lab, home: t.TempDir(), env: []string{"PATH=" + repoPath(t, "bin") + ":" + os.Getenv("PATH")}}
	out, err := runner.command(ctx, "sh", "-ec", "cd \"$1\"\n"+gitopsDocCode(t, heading, "sh"), "job", dir).CombinedOutput()
	t.Logf("%s:\n%s", heading, out)
	require.NoDirExists(t, filepath.Join(runner.home, ".yurtadm", "clusters"))
	return pipelineJob{dir, string(out), err}
}

func (p pipeline) job(t *testing.T, heading string, file *exportedClusterfile) pipelineJob {
	t.Helper()
	job := p.tryJob(t, heading, file)
	require.NoError(t, job.err)
	return job
}

// requireNothingToDoOverSSH also shows that the jobs have left no host behind.
func (p pipeline) requireNothingToDoOverSSH(t *testing.T, file *exportedClusterfile) {
	t.Helper()
	require.Empty(t, clusterfileSetup{p.testSetup}.plan(t, filepath.Join(p.checkOut(t, file), "Clusterfile"), p.sshFlags()...).Changes)
}

// requireUnfinishedPoolRollout returns the name of the newest PoolRollout.
func (p pipeline) requireUnfinishedPoolRollout(t *testing.T) string {
	t.Helper()
	var all apps.PoolRolloutList
	require.NoError(t, p.api.List(t.Context(), &all))
	require.NotEmpty(t, all.Items)
	newest := slices.MaxFunc(all.Items, func(a, b apps.PoolRollout) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	require.NotEqual(t, apps.PhaseDone, newest.Status.Phase)
	return newest.Name
}

// upgradeAllUsesSSHIfItMust plans an upgrade to an image with a new file for every host.
func (p pipeline) upgradeAllUsesSSHIfItMust(t *testing.T) {
	operator := &testSetup{lab: p.lab, home: t.TempDir()}
	archive, key := operator.deriveImage(t, p.links["demo-v2.tar"], "COPY motd /etc/shop-motd", map[string][]byte{"motd": []byte("open\n")}), filepath.Join(operator.home, "next")
	operator.yurtadm(t, "image", "keygen", key)
	operator.yurtadm(t, "image", "sign", archive, "--key", key+".key")
	upgrade := []string{"upgrade", "--all", "--kubeconfig", p.links["ci.kubeconfig"], "--image", archive, "--image-key", key + ".pub", "--replace-image-key"}
	operator.requireFailure(t, upgrade, "These changes need SSH. Nothing was changed.", "install programs")

	require.NoError(t, os.MkdirAll(filepath.Join(operator.home, ".ssh"), 0o700))
	operator.writeFile(t, ".ssh/config", "IdentityFile "+p.lab.Key()+"\nUserKnownHostsFile "+p.lab.KnownHosts()+"\n")
	out := operator.yurtadm(t, append(upgrade, "--dry-run")...)
	require.Contains(t, out, "renew certificates")
	require.NotContains(t, out, "needs SSH")
	require.NoDirExists(t, filepath.Join(operator.home, ".yurtadm", "clusters"))
}

// pipelineShipsFromGit runs the commands of docs/gitops.md. The cluster has an image key and runs signedV1. Its pools
// shop-a and shop-b are unpinned, and have one node each, which joined over SSH. kubeconfig is that of a user with the
// role admin. The cluster is left on signedV2, without spec.rollout.
func (s *testSetup) pipelineShipsFromGit(t *testing.T, kubeconfig, signedV1, signedV2 string) {
	const setUp, pullRequest, merge, follow = "Set up the repository", "On a pull request", "After the merge", "Follow the rollout"
	p := pipeline{s, map[string]string{"ci.kubeconfig": kubeconfig, "demo-v1.tar": signedV1, "demo-v2.tar": signedV2}}
	nodeOf := func(pool string) string {
		return s.kubectl(t, "get", "nodes", "-l", "apps.openyurt.io/nodepool="+pool, "-o", "jsonpath={.items[0].metadata.name}")
	}
	versions := func() []string { return s.servedVersions(t, "hello", nodeOf("shop-a"), nodeOf("shop-b")) }

	exported := p.job(t, setUp, nil).read(t, "Clusterfile")
	require.NotContains(t, exported, "generation:")
	require.NotContains(t, exported, s.lab.Key())
	commit := func(image string) *exportedClusterfile {
		file := parseExported(t, exported)
		// Other has the keys of the spec that have no field in the struct.
		file.Spec.Other["image"] = yamlValue(t, image)
		return file
	}
	require.Contains(t, p.job(t, pullRequest, commit("demo-v1.tar")).read(t, "comment.md"), "    There is nothing to do")

	t.Log("A change to the control planes fails both jobs, and the new image in the same commit is not applied.")
	refused := commit("demo-v2.tar")
	refused.Spec.Other["mtu"] = yamlValue(t, "1300")
	check := p.tryJob(t, pullRequest, refused)
	require.Error(t, check.err)
	require.Contains(t, check.output, "must apply this change over SSH")
	require.True(t, hasLineWithAll(check.read(t, "comment.md"), "spec.mtu", "(needs SSH)"))
	job := p.tryJob(t, merge, refused)
	require.Error(t, job.err)
	require.Contains(t, job.output, "These changes need SSH. Nothing was changed.")
	p.requireNothingToDoOverSSH(t, commit("demo-v1.tar"))

	t.Log("The example commit of docs/gitops.md reaches the first wave of pools, and the second waits for the soak.")
	upgrade := commit("demo-v1.tar")
	maps.Copy(upgrade.Spec.Other, parseExported(t, gitopsDocCode(t, setUp, "yaml")).Spec.Other)
	comment := p.job(t, pullRequest, upgrade).read(t, "comment.md")
	require.True(t, hasLineWithAll(comment, "demo-v1", "demo-v2"), comment)
	require.Contains(t, comment, "the hosts were not checked")
	require.NotContains(t, comment, "needs SSH")
	require.Contains(t, p.job(t, merge, upgrade).output, "The hosts were not checked.")
	s.kubectl(t, "wait", "poolrollout/"+p.requireUnfinishedPoolRollout(t), "--for=jsonpath={.status.updated}=1", "--timeout=3m")
	require.ElementsMatch(t, []string{"2", "1"}, versions())

	t.Log("A revert cancels it.")
	p.job(t, merge, commit("demo-v1.tar"))
	p.job(t, follow, nil)
	require.Equal(t, []string{"1", "1"}, versions())

	t.Log("With a short soak, the cluster finishes the waves after the job has ended.")
	upgrade.Spec.Other["rollout"] = yamlValue(t, "{poolWaves: [1, 100%], poolSoak: 15s}")
	p.job(t, merge, upgrade)
	p.requireUnfinishedPoolRollout(t)
	p.job(t, follow, nil)
	require.Equal(t, []string{"2", "2"}, versions())
	p.requireNothingToDoOverSSH(t, upgrade)

	p.job(t, merge, commit("demo-v2.tar"))
	p.upgradeAllUsesSSHIfItMust(t)
	p.requireNothingToDoOverSSH(t, commit("demo-v2.tar"))
}
