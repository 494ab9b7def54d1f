package services

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

const (
	diskVersion = 1

	servicesDir, slicesDir = "services", "endpointslices"
	// siteAndPoolFile is written last, so it also shows that the first snapshot is complete.
	siteAndPoolFile = "node.json"
)

// disk keeps a snapshot for an offline boot. Each object has its own file, so that a change wears the disk little.
type disk struct {
	dir string
	// saved has the objects whose files are up to date.
	saved snapshot
}

// load returns nil if no snapshot was saved. With an error it may return the objects that it could read.
func (d *disk) load() (*snapshot, error) {
	where, err := durable.Load[*siteAndPool](filepath.Join(d.dir, siteAndPoolFile), diskVersion)
	if where == nil {
		return nil, err
	}
	services, servicesErr := loadObjects[*service](filepath.Join(d.dir, servicesDir))
	slices, slicesErr := loadObjects[*endpointSlice](filepath.Join(d.dir, slicesDir))
	d.saved = snapshot{*where, services, slices}
	return new(d.saved), errors.Join(servicesErr, slicesErr)
}

func (d *disk) save(s snapshot) error {
	err := errors.Join(
		saveObjects(filepath.Join(d.dir, servicesDir), d.saved.services, s.services),
		saveObjects(filepath.Join(d.dir, slicesDir), d.saved.slices, s.slices))
	if d.saved = (snapshot{}); err != nil {
		return err
	}
	d.saved = s
	return durable.Save(filepath.Join(d.dir, siteAndPoolFile), 0o600, diskVersion, s.siteAndPool)
}

type keyed interface {
	comparable
	key() string
}

// fileName is a hash, because a namespace and a name may be too long together.
func fileName(key string) string { return fmt.Sprintf("%x.json", sha256.Sum256([]byte(key))) }

func loadObjects[T keyed](dir string) (map[string]T, error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	objects := map[string]T{}
	for _, file := range files {
		var none T
		object, loadErr := durable.Load[T](file, diskVersion)
		if err = errors.Join(err, loadErr); object != none {
			objects[object.key()] = object
		}
	}
	return objects, err
}

func saveObjects[T keyed](dir string, saved, objects map[string]T) error {
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	wanted := map[string]bool{}
	for key := range objects {
		wanted[fileName(key)] = true
	}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if !wanted[file.Name()] {
			err = errors.Join(err, atomicfile.Remove(filepath.Join(dir, file.Name())))
		}
	}
	for key, object := range objects {
		if err == nil && saved[key] != object {
			err = durable.Save(filepath.Join(dir, fileName(key)), 0o600, diskVersion, object)
		}
	}
	return err
}
