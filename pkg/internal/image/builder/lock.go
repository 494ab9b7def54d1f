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

// Pinning says what a build may add to the lock file.
type Pinning int

const (
	// PinTags pins new tags, and refuses "latest" and downloads that are not pinned.
	PinTags Pinning = iota
	// PinNothing refuses all that is not pinned.
	PinNothing
	// PinAll pins all that is new.
	PinAll
	// PinAfresh forgets the lock file, and pins everything as it is now.
	PinAfresh
)

const lockVersion = 1

// pins is the lock file: digests by tag and by URL.
type pins struct {
	Version   int               `json:"version"`
	Images    map[string]string `json:"images,omitempty"`
	Downloads map[string]string `json:"downloads,omitempty"`
}

type lock struct {
	path       string
	saved, now pins
}

func loadLock(path string, pinning Pinning) (*lock, error) {
	l := &lock{path: path, now: pins{Version: lockVersion, Images: map[string]string{}, Downloads: map[string]string{}}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	if data, err = textfile.DecodeUTF8(path, data); err != nil && pinning != PinAfresh {
		return nil, err
	}
	err = l.saved.decode(data)
	if pinning == PinAfresh {
		l.saved.Version = -1 // differs from every new content, so that even a damaged file is replaced
		return l, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w: mend it, or write it anew with `yurtadm image lock --update`", path, err)
	}
	maps.Copy(l.now.Images, l.saved.Images)
	maps.Copy(l.now.Downloads, l.saved.Downloads)
	return l, nil
}

func (p *pins) decode(data []byte) error {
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
	if l.saved.Version >= 0 && maps.Equal(l.saved.Images, l.now.Images) && maps.Equal(l.saved.Downloads, l.now.Downloads) {
		return nil
	}
	data, err := yaml.Marshal(l.now)
	if err != nil {
		return err
	}
	fmt.Fprintf(log, "Writing %s\n", l.path)
	return layout.WriteFile(l.path, layout.Bytes(append([]byte("# Written by yurtadm. Keep it in version control beside the Kubefile.\n"), data...)))
}

func (b *build) unpinned(what string) error {
	arguments := b.opts.Dir
	if b.opts.Stdin != nil {
		arguments += " -f -"
	} else if b.opts.Kubefile != "" {
		arguments += " -f " + b.opts.Kubefile
	}
	return fmt.Errorf("%s is not pinned: run `yurtadm image lock %s`", what, arguments)
}

// pin returns the name with a digest: its own, the lock file's, or if that is allowed the one from resolve.
func (b *build) pin(name container.Name, resolve func() (string, error)) (container.Name, error) {
	if name.Digest != "" {
		return name, nil
	}
	digest, locked := b.lock.now.Images[name.Tagged()]
	if !locked {
		if moving := name.Tag == "" || name.Tag == "latest"; b.opts.Pinning == PinNothing || b.opts.Pinning == PinTags && moving {
			return name, b.unpinned(name.Tagged())
		}
		var err error
		if digest, err = resolve(); err != nil {
			return name, fmt.Errorf("%s: %w", name, err)
		}
		b.lock.now.Images[name.Tagged()] = digest
	}
	name.Digest = digest
	return name, nil
}

func (b *build) resolve(ctx context.Context, name container.Name) (string, error) {
	repository, err := b.client.Repository(name.Repository)
	if err != nil {
		return "", err
	}
	root, err := repository.Resolve(ctx, name.TagOrLatest())
	return root.Digest.String(), err
}
