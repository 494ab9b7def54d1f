package builder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/image/container"
	"github.com/yurtadm/yurtadm/pkg/internal/image/layout"
	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

// Pinning controls what a build may add to the lock file, Kubefile.lock, which pins tags and URLs to digests.
type Pinning int

const (
	// PinTags pins new tags, and rejects "latest" and downloads that are not pinned.
	PinTags Pinning = iota
	// RequirePinned rejects every tag and download that is not pinned.
	RequirePinned
	// PinAll pins every new tag and download.
	PinAll
	// PinUpdate ignores the lock file, and pins everything to its current digest.
	PinUpdate
)

const lockVersion = 1

// lockData is the content of the lock file: digests by tag and by URL.
type lockData struct {
	Version   int               `json:"version"`
	Images    map[string]string `json:"images,omitempty"`
	Downloads map[string]string `json:"downloads,omitempty"`
}

type lock struct {
	path           string
	saved, current lockData
}

func loadLock(path string, pinning Pinning) (*lock, error) {
	l := &lock{path: path, current: lockData{Version: lockVersion, Images: map[string]string{}, Downloads: map[string]string{}}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	if data, err = textfile.DecodeUTF8(path, data); err != nil && pinning != PinUpdate {
		return nil, err
	}
	err = l.saved.decode(data)
	if pinning == PinUpdate {
		l.saved.Version = -1 // forces a write, so that even a corrupt file is replaced
		return l, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w: fix it, or regenerate it with `yurtadm image lock --update`", path, err)
	}
	maps.Copy(l.current.Images, l.saved.Images)
	maps.Copy(l.current.Downloads, l.saved.Downloads)
	return l, nil
}

func (p *lockData) decode(data []byte) error {
	if err := yaml.UnmarshalStrict(data, p); err != nil {
		return err
	}
	if p.Version != lockVersion {
		return fmt.Errorf("it has version %d, and this yurtadm reads version %d", p.Version, lockVersion)
	}
	for _, section := range []map[string]string{p.Images, p.Downloads} {
		for name, digest := range section {
			if _, err := v1.NewHash(digest); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (l *lock) save(log io.Writer) error {
	if l.saved.Version >= 0 && maps.Equal(l.saved.Images, l.current.Images) && maps.Equal(l.saved.Downloads, l.current.Downloads) {
		return nil
	}
	data, err := yaml.Marshal(l.current)
	if err != nil {
		return err
	}
	fmt.Fprintf(log, "Writing %s\n", l.path)
	return layout.WriteFile(l.path, layout.Bytes(append([]byte("# Written by yurtadm. Keep it in version control beside the Kubefile.\n"), data...)))
}

func (b *build) notPinnedError(what string) error {
	arguments := b.opts.Dir
	if b.opts.Stdin != nil {
		arguments += " -f -"
	} else if b.opts.Kubefile != "" {
		arguments += " -f " + b.opts.Kubefile
	}
	return fmt.Errorf("%s is not pinned: run `yurtadm image lock %s`", what, arguments)
}

// pinToDigest returns the name with a digest: its own, the one in the lock file, or, if Pinning allows it, the one from
// resolve.
func (b *build) pinToDigest(name container.Name, resolve func() (string, error)) (container.Name, error) {
	if name.Digest != "" {
		return name, nil
	}
	digest, locked := b.lockFile.current.Images[name.Tagged()]
	if !locked {
		if floating := name.Tag == "" || name.Tag == "latest"; b.opts.Pinning == RequirePinned || b.opts.Pinning == PinTags && floating {
			return name, b.notPinnedError(name.Tagged())
		}
		var err error
		if digest, err = resolve(); err != nil {
			return name, fmt.Errorf("%s: %w", name, err)
		}
		b.lockFile.current.Images[name.Tagged()] = digest
	}
	name.Digest = digest
	return name, nil
}

func (b *build) resolveTag(ctx context.Context, name container.Name) (string, error) {
	repository, err := b.client.Repository(name.Repository)
	if err != nil {
		return "", err
	}
	root, err := repository.Resolve(ctx, name.TagOrLatest())
	return root.Digest.String(), err
}
