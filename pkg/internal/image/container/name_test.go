package container_test

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
)

func blobDescriptor(text string) v1.Descriptor { return image.MemoryBlobs{}.Add("", []byte(text)) }

func TestNameIsNormalizedLikeContainerd(t *testing.T) {
	digest := blobDescriptor("a").Digest
	for text, want := range map[string][2]string{
		"nginx":                        {"docker.io/library/nginx:latest", "docker.io/library/nginx:latest"},
		"team/shop:1":                  {"docker.io/team/shop:1", "docker.io/team/shop:1"},
		"localhost:5000/shop":          {"localhost:5000/shop:latest", "localhost:5000/shop:latest"},
		"a.lan/b@" + digest.String():   {"a.lan/b@" + digest.String(), "a.lan/b:sha256-" + digest.Hex},
		"a.lan/b:1@" + digest.String(): {"a.lan/b:1@" + digest.String(), "a.lan/b:1"},
	} {
		name, err := container.ParseName(text)
		require.NoError(t, err)
		require.Equal(t, want, [2]string{name.String(), name.Tagged()})
		require.Equal(t, name.Repository, container.Repository(image.ContainerImage{Name: name.Tagged()}))
	}
	for _, text := range []string{"", "Shop:1", "shop:", "shop :1", "shop@sha256:abc", "shop:" + strings.Repeat("1", 129)} {
		_, err := container.ParseName(text)
		require.ErrorContains(t, err, "is not an image name", text)
	}
	_, err := container.ParseName("http://registry.lan/shop:1")
	require.ErrorContains(t, err, "--plain-http")
}

func TestFindResolvesNameToContainer(t *testing.T) {
	at := func(text string) string { return "@" + blobDescriptor(text).Digest.String() }
	all := []image.ContainerImage{
		{Name: "a.lan/only:1", Root: blobDescriptor("only"), Origin: new(blobDescriptor("origin"))},
		{Name: "a.lan/two:1", Root: blobDescriptor("two 1")}, {Name: "a.lan/two:2", Root: blobDescriptor("two 2")},
		{Name: "a.lan/web:1", Root: blobDescriptor("web 1")}, {Name: "a.lan/web:latest", Root: blobDescriptor("web")},
	}
	find := func(text string) (image.ContainerImage, error) {
		name, err := container.ParseName("a.lan/" + text)
		require.NoError(t, err)
		return container.Find(all, name)
	}
	for text, want := range map[string]string{
		"only": "only:1", "only" + at("origin"): "only:1", "only:1" + at("origin"): "only:1",
		"two:2": "two:2", "two" + at("two 2"): "two:2", "web": "web:latest",
	} {
		found, err := find(text)
		require.NoError(t, err, text)
		require.Equal(t, "a.lan/"+want, found.Name, text)
	}
	for _, text := range []string{"other", "only:2", "only:latest", "only" + at("web")} {
		_, err := find(text)
		require.ErrorIs(t, err, container.ErrNotBundled, text)
	}
	for text, want := range map[string]string{"two": "could be a.lan/two:1 or a.lan/two:2", "two:1" + at("two 2"): "one tag cannot have two digests"} {
		_, err := find(text)
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, container.ErrNotBundled)
	}
}
