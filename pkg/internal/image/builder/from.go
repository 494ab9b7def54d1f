package builder

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/kubefile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

const (
	titleLabel       = "org.opencontainers.image.title"
	authorsLabel     = "org.opencontainers.image.authors"
	kubeVersionLabel = "app.alpha.sealer.io/supported-kube-version"
)

func (b *build) loadBase(ctx context.Context, i kubefile.Instruction) error {
	const noArch = "" // The ARGs from before FROM belong to no architecture.
	l, err := b.expand(i, noArch)
	if err != nil {
		return err
	}
	available := []string{"amd64"}
	if ref := l.args[0]; ref != kubefile.Scratch {
		if b.base, err = b.openBase(ctx, ref); err != nil {
			return err
		}
		available = b.base.Image.Architectures()
	}
	if b.arches, err = chooseArches(b.opts.Arches, l.flags["platform"], available); err != nil {
		return err
	}
	for _, arch := range b.arches {
		if b.base != nil && !slices.Contains(available, arch) {
			return fmt.Errorf("%s is not built for %s, only for %s", l.args[0], arch, strings.Join(available, ", "))
		}
		b.args[arch], b.files[arch] = maps.Clone(b.args[noArch]), map[string]image.File{}
	}
	if b.base == nil {
		return nil
	}
	return b.inherit(ctx, b.base.Image)
}

func (b *build) openBase(ctx context.Context, ref string) (*source.ClusterImage, error) {
	if ref == "" {
		return nil, errors.New("the image name is empty: give the ARG a value")
	}
	localPath := ref
	if !filepath.IsAbs(ref) {
		localPath = filepath.Join(b.opts.Dir, ref)
	}
	switch {
	case source.LooksLikePath(ref) || isFile(localPath):
		path, err := filepath.Abs(localPath)
		if err != nil {
			return nil, err
		}
		return source.Open(ctx, path, b.opts.Sources)
	case source.IsRemote(ref):
		name, err := container.ParseName(ref)
		if err != nil {
			return nil, err
		}
		if name, err = b.pinBase(ctx, ref, name); err != nil {
			return nil, err
		}
		ref = name.String()
	}
	return source.Open(ctx, ref, b.opts.Sources)
}

// pinBase fixes the image in FROM to a digest. A tag that is not in the lock file yet is looked up in the local store
// first, so that an image which was pulled or built under a registry name can be used offline.
func (b *build) pinBase(ctx context.Context, ref string, name container.Name) (container.Name, error) {
	return b.pinToDigest(name, func() (string, error) {
		if local, err := b.opts.Sources.LocalStore.Open(ctx, ref); err == nil && b.opts.Pinning != PinUpdate {
			return local.Image.Root.Digest.String(), nil
		}
		return b.resolveTag(ctx, name)
	})
}

func chooseArches(requested []string, platform string, available []string) ([]string, error) {
	fromPlatform := strings.FieldsFunc(platform, func(r rune) bool { return r == ',' })
	for _, list := range []*[]string{&requested, &fromPlatform} {
		*list = slices.Clone(*list)
		for i, name := range *list {
			arch := strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(name), "linux/"), "/v8")
			if _, known := elfMachines()[arch]; !known {
				return nil, fmt.Errorf("%q is not a supported architecture: use amd64 or arm64", name)
			}
			(*list)[i] = arch
		}
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	switch {
	case len(requested) > 0 && len(fromPlatform) > 0 && !slices.Equal(requested, fromPlatform):
		return nil, fmt.Errorf("--platform=%s conflicts with --arch %s: remove one", platform, strings.Join(requested, ","))
	case len(requested) > 0:
		return requested, nil
	case len(fromPlatform) > 0:
		return fromPlatform, nil
	}
	return available, nil
}

func (b *build) inherit(ctx context.Context, base *image.Image) error {
	b.blobs = append(image.UnionBlobs{b.base.Blobs}, b.blobs...)
	b.image.Kubernetes, b.image.Launch, b.image.Commands = base.Kubernetes, base.Launch, base.Commands
	b.image.Applications = slices.Clone(base.Applications)
	maps.Copy(b.image.Env, base.Env)
	maps.Copy(b.image.Labels, base.Labels)
	delete(b.image.Labels, titleLabel)
	for _, arch := range b.arches {
		for _, file := range base.FilesFor(arch) {
			b.files[arch][file.Path] = file
		}
	}
	for _, c := range base.Containers {
		if len(b.arches) < len(base.Files) { // Files is keyed by architecture. Drop those that this build omits.
			const keepUncompressed = true
			var err error
			if c, err = b.importContainer(ctx, c, b.blobs, keepUncompressed); err != nil {
				return err
			}
		}
		b.inheritedContainers = append(b.inheritedContainers, c)
	}
	b.image.Containers = slices.Clone(b.inheritedContainers)
	var err error
	if b.manifests, err = inheritDocuments(base, base.Manifests); err != nil {
		return err
	}
	b.daemons, err = inheritDocuments(base, base.Daemons)
	return err
}

func (b *build) setKubernetesVersion(text string) error {
	parsed, err := version.ParseSemantic(text)
	if err != nil {
		return fmt.Errorf("%q is not a valid Kubernetes version: write it like v1.36.8", text)
	}
	b.image.Kubernetes = "v" + parsed.String()
	return nil
}

// checkKubeVersion only warns about the Kubefile's range of Kubernetes versions. sealer, the cluster installer whose
// Kubefiles yurtadm also builds, accepts any text as the range and does not enforce it.
func (b *build) checkKubeVersion() {
	wanted := b.image.Labels[kubeVersionLabel]
	if wanted != "" && b.image.Kubernetes != "" && !chartutil.IsCompatibleRange(wanted, b.image.Kubernetes) {
		b.warn(fmt.Sprintf("the image has Kubernetes %s, which is not in KUBEVERSION %s", b.image.Kubernetes, wanted))
	}
}
