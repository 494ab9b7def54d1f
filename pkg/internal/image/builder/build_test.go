package builder_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

type files = imagetest.Files

func amd64(text string) string { return imagetest.Program(elf.EM_X86_64, text) }
func arm64(text string) string { return imagetest.Program(elf.EM_AARCH64, text) }

// listFiles returns "PATH MODE CONTENT" for each file of an architecture. Paths under image.WorkDir are relative to it.
func listFiles(t *testing.T, c *source.ClusterImage, arch string) []string {
	var lines []string
	for _, file := range c.Image.FilesFor(arch) {
		var content bytes.Buffer
		require.NoError(t, file.Unpack(t.Context(), &content, c.Blobs))
		text := strings.NewReplacer(amd64(""), "amd64:", arm64(""), "arm64:").Replace(content.String())
		lines = append(lines, fmt.Sprintf("%s %o %s", strings.TrimPrefix(file.Path, image.WorkDir+"/"), file.Mode, text))
	}
	return lines
}

func buildError(t *testing.T, opts builder.Options) string {
	t.Helper()
	_, err := builder.Build(t.Context(), opts)
	require.Error(t, err)
	return strings.ReplaceAll(filepath.ToSlash(err.Error()), filepath.ToSlash(opts.Dir)+"/", "")
}

func gzipped(t *testing.T, text string) string {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return data.String()
}

func TestCopyPlacesFilesAsDockerDoes(t *testing.T) {
	built := imagetest.Build(t, files{
		"Kubefile": `FROM scratch
COPY a.txt /etc/renamed
COPY *.txt /etc/all
COPY b.txt /etc/all
COPY conf /etc/conf
COPY --chmod=600 ["my key", "/etc/"]
COPY --role=control-plane tool /usr/local/bin/
COPY a.txt .
COPY /conf/deep manifests/
COPY empty pack.tar kept/`,
		"a.txt": "a", "b.txt": "b", "my key": "k", "tool": amd64("tool"), "conf/one": "1", "conf/deep/two": "2", "empty": "", "pack.tar": "t",
		".dockerignore": "**/*.swp\nconf/private\n!conf/private/shared", "conf/one.swp": "", "conf/private/key": "", "conf/private/shared": "s",
	}.Options(t))
	require.Equal(t, []string{
		"/etc/all/a.txt 644 a", "/etc/all/b.txt 644 b", "/etc/conf/deep/two 644 2", "/etc/conf/one 644 1", "/etc/conf/private/shared 644 s",
		"/etc/my key 600 k", "/etc/renamed 644 a", "/usr/local/bin/tool 755 amd64:tool",
		"a.txt 644 a", "kept/empty 644 ", "kept/pack.tar 644 t", "manifests/two 644 2",
	}, listFiles(t, built, "amd64"))
	require.Equal(t, image.AllHosts, built.Image.Files["amd64"][0].Role)
	require.Equal(t, image.ControlPlanes, built.Image.Files["amd64"][7].Role)
}

func TestAddUnpacksALocalArchive(t *testing.T) {
	pack := files{"./bin/tool": amd64("tool")}.Tar(t,
		tar.Header{Name: "bin/soft", Typeflag: tar.TypeSymlink, Linkname: "tool"},
		tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "./bin/tool"})
	built := imagetest.Build(t, files{"Kubefile": "FROM scratch\nADD pack.tgz /opt", "pack.tgz": gzipped(t, pack)}.Options(t))
	require.Equal(t, []string{"/opt/bin/soft 755 amd64:tool", "/opt/bin/tool 755 amd64:tool", "/opt/hard 755 amd64:tool"}, listFiles(t, built, "amd64"))
}

func TestPathTraversalIsRejectedAndLeavesNoFiles(t *testing.T) {
	outside := files{"secret": "secret"}.Write(t)
	inputs := files{
		"a":            "a",
		"up.tar":       files{"fine": "", "../up": ""}.Tar(t),
		"absolute.tar": files{filepath.Join(outside, "new"): ""}.Tar(t),
		"link.tar":     files{}.Tar(t, tar.Header{Name: "out", Typeflag: tar.TypeSymlink, Linkname: outside}, tar.Header{Name: "out/new"}),
		"device.tar":   files{}.Tar(t, tar.Header{Name: "null", Typeflag: tar.TypeChar}),
		"cut.tgz":      strings.TrimSuffix(gzipped(t, files{"a": ""}.Tar(t)), "\x00\x00"),
		"dir/fine":     "",
	}
	tmp := t.TempDir()
	for instruction, want := range map[string]string{
		"COPY ../secret /x":                 `the source "../secret" is outside the build context`,
		"APP x local://dir/../../secret":    `the source "dir/../../secret" is outside the build context`,
		"DAEMON ../*.yaml":                  `the source "../*.yaml" is outside the build context`,
		"CONTAINER --archive=../x.tar x:1":  `the source "../x.tar" is outside the build context`,
		"COPY dir/link/secret /x":           "dir/link/secret cannot be read, or is a link that points outside the build context",
		"COPY dir /x":                       "dir/link cannot be read, or is a link that points outside the build context",
		"COPY a ../x":                       `the target "../x" is outside its base directory`,
		"COPY a /etc/../../x":               `the target "/etc/../../x" is outside its base directory`,
		"CONTAINER example.com/x:1 a:/../x": `the directory in "a:/../x" must be an absolute path with no ".." in it`,
		"ADD up.tar /x":                     `up.tar: the entry "../up": it is outside the target directory`,
		"ADD absolute.tar /x":               "it is outside the target directory",
		"ADD link.tar /x":                   `link.tar: the entry "out": it is a link to`,
		"ADD device.tar /x":                 `device.tar: the entry "null": it is not a file`,
		"ADD cut.tgz /x":                    "cut.tgz: the compressed data is corrupt: it is truncated",
	} {
		inputs["Kubefile"] = "FROM scratch\n" + instruction
		opts := inputs.Options(t)
		require.NoError(t, os.Symlink(outside, filepath.Join(opts.Dir, "dir/link")))
		t.Setenv("TMPDIR", tmp)
		got := buildError(t, opts)
		require.True(t, strings.HasPrefix(got, "Kubefile:2: "), got)
		require.Contains(t, got, want)
		for dir, count := range map[string]int{tmp: 0, opts.Cache: 0, outside: 1} {
			left, err := os.ReadDir(dir)
			require.NoError(t, err)
			require.Len(t, left, count, instruction)
		}
	}
}

func TestInvalidInstructionIsReportedWithItsLine(t *testing.T) {
	inputs := files{
		"a": "a", "arm": arm64(""), "x.tar.xz": "", "plain.yaml": "{apiVersion: v1, kind: Service}", "bad.yaml": "a: b",
		"d.yaml": imagetest.Daemon("d", "yurtadm.local/missing:1"), "copy.yaml": imagetest.Daemon("d", "example.com/a"),
	}
	for lines, want := range map[string]string{
		"COPY missing* /x":                     "Kubefile:2: missing* matches no file in",
		"COPY $UNSET/a /x":                     "Kubefile:2: $UNSET is not set",
		"COPY --chown=app a /x":                "Kubefile:2: --chown=app is not supported",
		"COPY --chmod=4755 a /x":               "Kubefile:2: --chmod=4755 is not a mode",
		"COPY --role=edge a /x":                "Kubefile:2: --role=edge is unknown",
		"COPY --from=stage a /x":               "Kubefile:2: --from=stage is not a known build context",
		"COPY http://127.0.0.1/a /x":           "Kubefile:2: COPY does not download",
		"COPY arm /usr/local/bin/":             "Kubefile:2: arm is a program for arm64, but is added to the image for amd64",
		"COPY a /x\nCOPY a /x/y":               "Kubefile: /x is a file, and also the directory of /x/y",
		"ADD x.tar.xz /x":                      "Kubefile:2: x.tar.xz: xz cannot be unpacked",
		"RUN true":                             "Kubefile:2: RUN runs on this machine",
		"KUBERNETES 1.36":                      `Kubefile:2: "1.36" is not a valid Kubernetes version`,
		"CONTAINER example.com/a arm":          "Kubefile:2: example.com/a needs a tag",
		"CONTAINER example.com/a:1 arm":        "Kubefile:2: arm is a program for arm64",
		"CONTAINER --archive=a a:1":            "Kubefile:2: a: not a tar archive",
		"CONTAINER --archive=a --pull=b:1 a:1": "Kubefile:2: a container can have only one source",
		"DAEMON plain.yaml":                    "Kubefile:2: plain.yaml contains no DaemonSet",
		"DAEMON d.yaml copy.yaml":              `Kubefile:2: d.yaml:1 and copy.yaml:1 are both named "d"`,
		"DAEMON d.yaml":                        "d.yaml:8: no CONTAINER provides the image, and yurtadm.local/missing:1 does not exist in any registry",
		"MANIFEST bad.yaml":                    "Kubefile:2: bad.yaml:1: this is not a Kubernetes object",
		"APP x local://a":                      "Kubefile:2: x is not a chart, a set of manifests or a set of scripts",
		"APP x local://bad.yaml":               "application x: application/apps/x/bad.yaml:1: this is not a Kubernetes object",
		"CONTAINER example.com/a:1 a\nCONTAINER example.com/a:2 a\nDAEMON copy.yaml": "copy.yaml:8: example.com/a is ambiguous",
	} {
		inputs["Kubefile"] = "FROM scratch\n" + lines
		require.Contains(t, buildError(t, inputs.Options(t)), want)
	}
}

// siteFiles returns the build context of a sample cluster image, named "site".
func siteFiles() files {
	return files{
		"Kubefile": `FROM scratch
ARG NOTE=plain
KUBERNETES 1.36.8
LABEL note=$NOTE org.opencontainers.image.title=site
COPY ${ARCH}/agent /usr/local/bin/
CONTAINER example.com/agent:1 ${ARCH}/agent lib
CONTAINER example.com/other:1 ${ARCH}/agent
DAEMON *.yaml`,
		"amd64/agent": amd64("1"), "arm64/agent": arm64("1"), "lib/etc/agent.conf": "",
		"agent.yaml":       imagetest.Daemon("agent", "example.com/agent:1") + "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: agent}}",
		"pod-network.yaml": imagetest.Daemon("pod-network", "example.com/other"),
	}
}

func TestArchiveIsReproducible(t *testing.T) {
	archive := func(opts builder.Options) []byte {
		data, err := os.ReadFile(imagetest.Save(t, imagetest.Build(t, opts)))
		require.NoError(t, err)
		return data
	}
	opts := siteFiles().Options(t)
	cold := archive(opts)
	require.Equal(t, cold, archive(opts), "with a warm cache")

	elsewhere := siteFiles()
	elsewhere["agent.yaml"] = "# A comment.\r\n" + strings.ReplaceAll(elsewhere["agent.yaml"], "\n", "\r\n")
	opts = elsewhere.Options(t)
	require.NoError(t, os.Chmod(filepath.Join(opts.Dir, "lib/etc/agent.conf"), 0o660))
	require.NoError(t, os.Chtimes(filepath.Join(opts.Dir, "amd64/agent"), time.Time{}, time.Unix(1e9, 0)))
	require.Equal(t, cold, archive(opts), "from another checkout")

	opts.Args = map[string]string{"NOTE": "other"}
	require.NotEqual(t, cold, archive(opts))
	opts.Args = map[string]string{"NOET": "other"}
	require.Contains(t, buildError(t, opts), "has no ARG for --build-arg NOET")
}

func TestInheritedDaemonsUseReplacedContainer(t *testing.T) {
	base := imagetest.Build(t, siteFiles().Options(t))
	child := imagetest.Build(t, files{
		"Kubefile": "FROM " + filepath.ToSlash(imagetest.Save(t, base)) + "\nCONTAINER example.com/agent:2 agent", "agent": amd64("2"),
	}.Options(t)).Image

	require.Equal(t, "v1.36.8", child.Kubernetes)
	require.Equal(t, map[string]string{"note": "plain"}, child.Labels)
	require.Equal(t, base.Image.Files, child.Files)
	require.Equal(t, base.Image.Manifests, child.Manifests)
	require.Equal(t, "daemons/agent", child.Manifests[0].Name)
	require.Len(t, child.Containers, 2)
	require.Equal(t, "example.com/agent:2", child.Containers[0].Name)
	require.Equal(t, strings.Replace(base.Image.Daemons[0].YAML, base.Image.Containers[0].PinnedName(), child.Containers[0].PinnedName(), 1), child.Daemons[0].YAML)
	require.Contains(t, child.Daemons[0].YAML, "image: example.com/agent:2@sha256:")
	require.Equal(t, base.Image.Daemons[1], child.Daemons[1])
}

func TestDaemonReplacesInheritedDaemonWithSameName(t *testing.T) {
	base := imagetest.Build(t, siteFiles().Options(t))
	opts := files{"Kubefile": "FROM site:v1\nDAEMON mine.yaml", "mine.yaml": imagetest.Daemon("agent", "example.com/other")}.Options(t)
	require.NoError(t, opts.Sources.LocalStore.Add(t.Context(), "site:v1", base))
	child := imagetest.Build(t, opts).Image
	require.Len(t, child.Daemons, 2)
	require.Contains(t, child.Daemons[0].YAML, base.Image.Containers[1].PinnedName())
}

func TestLaunchedCNIReplacesPodNetwork(t *testing.T) {
	inputs := siteFiles()
	inputs["Kubefile"] += "\nCNI calico local://net/calico.yaml"
	inputs["net/calico.yaml"] = imagetest.Daemon("calico", "example.com/other")
	inputs["cni.yaml"] = strings.Replace(imagetest.Daemon("cni", "example.com/other"), "name: main", "name: main, command: [/usr/local/bin/yurt-node, install]", 1)
	require.Len(t, imagetest.Build(t, inputs.Options(t)).Image.Daemons, 3)
	inputs["Kubefile"] += "\nLAUNCH calico"
	built := imagetest.Build(t, inputs.Options(t)).Image
	require.Len(t, built.Daemons, 2)
	require.Contains(t, built.Daemons[1].YAML, "--plugins-only")
	require.Equal(t, "true", built.Labels["cluster.alpha.sealer.io/kube-cni-calico"])
}

func TestEachArchitectureGetsItsOwnFilesAndAChildMayDropOne(t *testing.T) {
	opts := siteFiles().Options(t)
	single := imagetest.Build(t, opts)
	opts.Arches = []string{"linux/arm64", "amd64"}
	both := imagetest.Build(t, opts)
	require.Equal(t, []string{"/usr/local/bin/agent 755 amd64:1"}, listFiles(t, both, "amd64"))
	require.Equal(t, []string{"/usr/local/bin/agent 755 arm64:1"}, listFiles(t, both, "arm64"))

	opts = files{"Kubefile": "FROM " + filepath.ToSlash(imagetest.Save(t, both))}.Options(t)
	require.Equal(t, []string{"amd64", "arm64"}, imagetest.Build(t, opts).Image.Architectures())
	opts.Arches = []string{"amd64"}
	require.Equal(t, single.Image.Daemons, imagetest.Build(t, opts).Image.Daemons)

	opts = files{"Kubefile": "FROM --platform=linux/arm64 " + filepath.ToSlash(imagetest.Save(t, single))}.Options(t)
	require.Contains(t, buildError(t, opts), "is not built for arm64, only for amd64")
	opts = files{"Kubefile": "FROM --platform=amd64,arm64 scratch\nENV CPU=${ARCH}"}.Options(t)
	require.Contains(t, buildError(t, opts), "Kubefile:2: ENV is the same for every architecture")
}

func TestRunChangesTheWorkspaceOfEachArchitecture(t *testing.T) {
	opts := files{
		"Kubefile": "FROM scratch\nARG A=arg\nENV E='$(env)'\nCOPY in .\nCOPY --chmod=600 in key\nRUN echo -n \"$(cat in) $A $E $ARCH\" > out && rm in\nRUN [\"touch\", \"a b\"]",
		"in":       "in",
	}.Options(t)
	opts.AllowRun, opts.Arches = true, []string{"amd64", "arm64"}
	require.Equal(t, []string{"a b 644 ", "key 600 in", "out 644 in arg $(env) arm64"}, listFiles(t, imagetest.Build(t, opts), "arm64"))

	opts = files{"Kubefile": "FROM scratch\nRUN exit 3"}.Options(t)
	opts.AllowRun = true
	require.Equal(t, "Kubefile:2: the command failed: exit status 3", buildError(t, opts))
}

func TestLikelyMistakesProduceWarnings(t *testing.T) {
	var log bytes.Buffer
	opts := files{"Kubefile": "FROM scratch\nKUBERNETES v1.36.8\nKUBEVERSION <1.30\nAPP x local://a\nAPPCMDS x [\"helm install x .\"]", "a": ""}.Options(t)
	opts.Log = &log
	imagetest.Build(t, opts)
	for _, want := range []string{"Kubefile:4: x is bundled, but no LAUNCH installs it", "a command calls helm", "not in KUBEVERSION <1.30"} {
		require.Contains(t, log.String(), want)
	}
}
