package builder_test

import (
	"bytes"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/builder"
	"github.com/yurtadm/yurtadm/pkg/internal/image/imagetest"
)

func randomImage(t *testing.T, arch string) v1.Image {
	img, err := random.Image(100, 1)
	require.NoError(t, err)
	config, err := img.ConfigFile()
	require.NoError(t, err)
	config.OS, config.Architecture = "linux", arch
	img, err = mutate.ConfigFile(img, config)
	require.NoError(t, err)
	return img
}

// publish pushes a new image and returns its digest.
func publish(t *testing.T, ref string, arches ...string) string {
	var index v1.ImageIndex = empty.Index
	for _, arch := range arches {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{
			Add: randomImage(t, arch), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}},
		})
	}
	tag, err := name.NewTag(ref)
	require.NoError(t, err)
	require.NoError(t, remote.WriteIndex(tag, index))
	digest, err := index.Digest()
	require.NoError(t, err)
	return digest.String()
}

func lockFile(t *testing.T, opts builder.Options) string {
	data, err := os.ReadFile(opts.KubefilePath() + ".lock")
	require.NoError(t, err)
	return string(data)
}

// PinTags adds new tags to the lock file, PinAll also "latest" and downloads, and PinUpdate resolves everything again.
func TestPinnedTagNeedsNoRegistry(t *testing.T) {
	server, host := imagetest.Registry(t)
	digest := publish(t, host+"/agent:1", "amd64")
	opts := files{"Kubefile": "FROM scratch\nDAEMON d.yaml\nCOPY . all", "d.yaml": imagetest.Daemon("d", host+"/agent:1")}.Options(t)
	opts.Pinning = builder.RequirePinned
	require.Contains(t, buildError(t, opts), "d.yaml:8: no CONTAINER provides the image, and "+host+"/agent:1 is not pinned: run `yurtadm image lock")

	opts.Pinning = builder.PinTags
	first := imagetest.Build(t, opts).Image
	require.Contains(t, lockFile(t, opts), host+"/agent:1: "+digest)
	require.Contains(t, first.Daemons[0].YAML, host+"/agent:1@"+digest)

	moved := publish(t, host+"/agent:1", "amd64")
	opts.Cache, opts.Pinning = t.TempDir(), builder.PinAll
	require.Equal(t, first.Root, imagetest.Build(t, opts).Image.Root, "the pinned digest is used after the tag has moved")

	opts.Pinning = builder.PinUpdate
	updated := imagetest.Build(t, opts).Image
	require.Contains(t, lockFile(t, opts), moved)

	server.Close()
	opts.Pinning = builder.RequirePinned
	require.Equal(t, updated.Root, imagetest.Build(t, opts).Image.Root)
}

func TestLatestIsRejectedUntilLocked(t *testing.T) {
	_, host := imagetest.Registry(t)
	digest := publish(t, host+"/agent:latest", "amd64")
	for _, ref := range []string{"/agent", "/agent:latest"} {
		opts := files{"Kubefile": "FROM scratch\nCONTAINER " + host + ref}.Options(t)
		require.Contains(t, buildError(t, opts), "Kubefile:2: "+host+"/agent:latest is not pinned")
		require.NoFileExists(t, opts.KubefilePath()+".lock")
		opts.Pinning = builder.PinAll
		imagetest.Build(t, opts)
		opts.Pinning = builder.PinTags
		require.Equal(t, host+"/agent:latest@"+digest, imagetest.Build(t, opts).Image.Containers[0].PinnedName())
	}
}

func TestOnlyTheImagesOwnArchitecturesArePulled(t *testing.T) {
	_, host := imagetest.Registry(t)
	digest := publish(t, host+"/agent:1", "amd64", "s390x")
	opts := files{"Kubefile": "FROM scratch\nDAEMON d.yaml\nMANIFEST d.yaml", "d.yaml": imagetest.Daemon("d", host+"/agent:1@"+digest)}.Options(t)
	built := imagetest.Build(t, opts)
	require.Len(t, built.Image.Containers, 1)
	index, err := image.ReadJSON[v1.IndexManifest](t.Context(), built.Blobs, built.Image.Containers[0].Root)
	require.NoError(t, err)
	require.Len(t, index.Manifests, 1)
	require.Contains(t, built.Image.Daemons[0].YAML, built.Image.Containers[0].PinnedName())

	opts.Arches = []string{"arm64"}
	require.Contains(t, buildError(t, opts), "/agent:1: the image has no variant for linux/arm64")
}

func TestOneTagCannotHaveTwoDigests(t *testing.T) {
	_, host := imagetest.Registry(t)
	old := publish(t, host+"/agent:1", "amd64")
	publish(t, host+"/agent:1", "amd64")
	opts := files{"Kubefile": "FROM scratch\nCONTAINER " + host + "/agent:1\nDAEMON d.yaml", "d.yaml": imagetest.Daemon("d", host+"/agent:1@"+old)}.Options(t)
	require.Contains(t, buildError(t, opts), "one tag cannot have two digests")
}

func TestMirrorIsTriedBeforeRegistry(t *testing.T) {
	registry, host := imagetest.Registry(t)
	_, mirror := imagetest.Registry(t)
	mirrored, direct := publish(t, mirror+"/cache/a:1", "amd64"), publish(t, host+"/b:1", "amd64")
	build := func(repository string) string {
		opts := files{"Kubefile": "FROM scratch\nCONTAINER " + host + repository}.Options(t)
		opts.Sources.Registry.Mirrors = []string{host + "=" + mirror + "/cache"}
		return imagetest.Build(t, opts).Image.Containers[0].PinnedName()
	}
	require.Equal(t, host+"/b:1@"+direct, build("/b:1"))
	registry.Close()
	require.Equal(t, host+"/a:1@"+mirrored, build("/a:1"))
}

func TestImagesOfApplicationsChartsAndListsAreBundled(t *testing.T) {
	_, host := imagetest.Registry(t)
	var want []string
	for _, repository := range []string{"a-manifest", "b-chart", "c-template", "d-list", "e-commands", "f-loose-chart"} {
		publish(t, host+"/"+repository+":1", "amd64")
		want = append(want, host+"/"+repository+":1")
	}
	// A file named imageList has one image per line. The "loose" chart is only copied, and belongs to no application.
	const chart = "{apiVersion: v2, name: c, version: 1.0.0}"
	built := imagetest.Build(t, files{
		"Kubefile": `FROM scratch
APP plain local://app.yaml local://app2.yaml.tmpl
APPENV plain TAG=1
APP chart local://chart
COPY imageList used.yaml manifests/
COPY loose charts/loose
CMDS ["kubectl apply -f manifests/used.yaml"]`,
		"app.yaml":         imagetest.Daemon("a", want[0]),
		"chart/Chart.yaml": chart, "chart/values.yaml": "image: " + want[1], "chart/templates/d.yaml": imagetest.Daemon("b", "{{ .Values.image }}"),
		"app2.yaml.tmpl":   imagetest.Daemon("c", host+"/c-template:{{ .TAG }}"),
		"imageList":        "# extra\r\n" + want[3] + "\r\n",
		"used.yaml":        imagetest.Daemon("e", want[4]),
		"loose/Chart.yaml": chart, "loose/templates/d.yaml": imagetest.Daemon("f", want[5]),
	}.Options(t))
	var got []string
	for _, c := range built.Image.Containers {
		got = append(got, c.Name)
	}
	require.Equal(t, want, got)
}

func TestBaseImageFromRegistryIsPinned(t *testing.T) {
	_, host := imagetest.Registry(t)
	base := imagetest.Build(t, siteFiles().Options(t))
	opts := files{"Kubefile": "FROM " + host + "/site:v1"}.Options(t)
	require.NoError(t, base.Push(t.Context(), host+"/site:v1", opts.Sources))
	require.Equal(t, base.Image.Daemons, imagetest.Build(t, opts).Image.Daemons)
	require.Contains(t, lockFile(t, opts), base.Image.Root.Digest.String())

	opts = files{"Kubefile": "FROM kubernetes:v1.22.15"}.Options(t)
	require.Contains(t, buildError(t, opts), "Kubefile:1: kubernetes:v1.22.15 is not a file, and is not in the local store")
}

func TestDownloadMustBePinnedAndMatchChecksum(t *testing.T) {
	var body atomic.Value
	body.Store("one")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/tool" {
			http.NotFound(w, r)
			return
		}
		_, _ = io.WriteString(w, body.Load().(string))
	}))
	defer server.Close()
	digest := image.MemoryBlobs{}.Add("", []byte("one")).Digest.String()

	opts := files{"Kubefile": "FROM scratch\nADD " + server.URL + "/tool?v=1 /opt/"}.Options(t)
	require.Contains(t, buildError(t, opts), "Kubefile:2: "+server.URL+"/tool?v=1 is not pinned")
	opts.Pinning = builder.PinAll
	require.Equal(t, []string{"/opt/tool 644 one"}, listFiles(t, imagetest.Build(t, opts), "amd64"))
	require.Contains(t, lockFile(t, opts), digest)

	withChecksum := files{"Kubefile": "FROM scratch\nADD --checksum=" + digest + " " + server.URL + "/tool /opt/t"}.Options(t)
	require.Equal(t, []string{"/opt/t 644 one"}, listFiles(t, imagetest.Build(t, withChecksum), "amd64"))

	body.Store("two")
	require.Equal(t, []string{"/opt/tool 644 one"}, listFiles(t, imagetest.Build(t, opts), "amd64"), "from the cache")
	opts.Cache = t.TempDir()
	require.Contains(t, buildError(t, opts), "it is pinned to "+digest+", but the server sent")
	left, err := filepath.Glob(filepath.Join(opts.Cache, "blobs/*/*"))
	require.NoError(t, err)
	require.Empty(t, left)

	for url, want := range map[string]string{server.URL + "/gone": "404 Not Found", strings.Replace(server.URL, "//", "//me:hunter2@", 1): "contains credentials"} {
		opts = files{"Kubefile": "FROM scratch\nADD " + url + " /x"}.Options(t)
		opts.Pinning = builder.PinAll
		require.Contains(t, buildError(t, opts), want)
		require.NotContains(t, buildError(t, opts), "hunter2")
	}
}

func TestCorruptLockFileIsReportedAndCanBeRegenerated(t *testing.T) {
	for _, text := range []string{"<<<<<<< HEAD", "version: 2", "version: 1\nimages: {a: b}"} {
		opts := files{"Kubefile": "FROM scratch", "Kubefile.lock": text}.Options(t)
		require.Regexp(t, "^Kubefile.lock: .*image lock --update", buildError(t, opts))
		opts.Pinning = builder.PinUpdate
		imagetest.Build(t, opts)
		require.True(t, strings.HasSuffix(lockFile(t, opts), "\nversion: 1\n"))
	}
}

func TestContainerIsLoadedFromOneDockerArchivePerArchitecture(t *testing.T) {
	inputs := files{"Kubefile": "FROM --platform=amd64,arm64 scratch\nCONTAINER --archive=${ARCH}.tar.gz shop:3"}
	for _, arch := range []string{"amd64", "arm64"} {
		var saved bytes.Buffer
		require.NoError(t, tarball.Write(name.MustParseReference("anything:1"), randomImage(t, arch), &saved))
		inputs[arch+".tar.gz"] = gzipped(t, saved.String())
	}
	built := imagetest.Build(t, inputs.Options(t))
	require.Equal(t, "docker.io/library/shop:3", built.Image.Containers[0].Name)
	index, err := image.ReadJSON[v1.IndexManifest](t.Context(), built.Blobs, built.Image.Containers[0].Root)
	require.NoError(t, err)
	require.Equal(t, []string{"linux/amd64", "linux/arm64"}, []string{index.Manifests[0].Platform.String(), index.Manifests[1].Platform.String()})
}

// ociArchive returns an OCI archive whose index.json is index.
func ociArchive(t *testing.T, index v1.ImageIndex) string {
	dir, entries := t.TempDir(), files{}
	_, err := layout.Write(dir, index)
	require.NoError(t, err)
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		entries[name] = string(data)
		return err
	}))
	return entries.Tar(t)
}

func indexOf(t *testing.T, arches ...string) (index v1.ImageIndex) {
	index = empty.Index
	for _, arch := range arches {
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: randomImage(t, arch)})
	}
	return index
}

func TestDigestOfAnArchivesIndexWorksInABuildForOneArchitecture(t *testing.T) {
	index := indexOf(t, "amd64", "arm64")
	digest, err := index.Digest()
	require.NoError(t, err)
	built := imagetest.Build(t, files{
		"Kubefile": "FROM scratch\nCONTAINER --archive=shop.tar shop:3\nDAEMON d.yaml", "d.yaml": imagetest.Daemon("d", "shop:3@"+digest.String()),
		"shop.tar": ociArchive(t, mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: index})),
	}.Options(t))
	require.Contains(t, built.Image.Daemons[0].YAML, built.Image.Containers[0].PinnedName())
}

func TestArchiveThatListsEachArchitectureDirectlyIsOneImage(t *testing.T) {
	inputs := files{"Kubefile": "FROM --platform=amd64,arm64 scratch\nCONTAINER --archive=shop.tar shop:3", "shop.tar": ociArchive(t, indexOf(t, "amd64", "arm64"))}
	built := imagetest.Build(t, inputs.Options(t))
	index, err := image.ReadJSON[v1.IndexManifest](t.Context(), built.Blobs, built.Image.Containers[0].Root)
	require.NoError(t, err)
	require.Len(t, index.Manifests, 2)

	inputs["shop.tar"] = ociArchive(t, indexOf(t, "amd64", "arm64", "amd64"))
	require.Contains(t, buildError(t, inputs.Options(t)), "contains 3 images")
}
