// Volume-helper creates or deletes one local volume. It runs in local-path-provisioner's helper pod, instead of a shell.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// indexDir is where the pod mounts the host's default directory for volumes. A volume in any other directory has a
// symlink there, by which yurtadm reset finds it.
const indexDir = "/yurtadm-volume-index"

const hostRoot host = "/yurtadm-host"

// volumePrefix starts the name of every directory that the provisioner asks for.
const volumePrefix = "pvc-"

func main() {
	dir := flag.String("p", "", "the volume's directory, which has the same path on the host")
	action := flag.String("a", "", "create or delete")
	flag.String("s", "", "the size, which is not enforced")
	flag.String("m", "", "the volume mode, which is always Filesystem")
	flag.Parse()
	if err := hostRoot.checkMounted(*dir); err != nil {
		log.Fatal(err)
	}
	if err := run(*action, *dir, indexDir); err != nil {
		log.Fatal(err)
	}
}

func run(action, dir, index string) error {
	if !filepath.IsAbs(dir) || !strings.HasPrefix(filepath.Base(dir), volumePrefix) {
		return fmt.Errorf("%q is not the directory of a volume", dir)
	}
	entry := filepath.Join(index, filepath.Base(dir))
	switch action {
	case "create":
		return create(dir, entry)
	case "delete":
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		return os.RemoveAll(entry)
	}
	return fmt.Errorf("the action %q is unknown: use create or delete", action)
}

func create(dir, entry string) error {
	parents := []string{filepath.Dir(dir), filepath.Dir(entry)}
	for _, parent := range parents {
		if err := makePrivate(parent); err != nil {
			return err
		}
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Like an emptyDir, it must be writable for a pod with any user and no fsGroup.
	if err := os.Chmod(dir, 0o777); err != nil {
		return err
	}
	// In the default directory, the entry is the volume itself.
	if err := os.Symlink(dir, entry); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The volume is not created again if a power failure loses it.
	return errors.Join(syncDir(dir), syncDir(parents[0]), syncDir(parents[1]))
}

// makePrivate keeps the host's users out of the volumes. It leaves a directory that has other content.
func makePrivate(parent string) error {
	entries, err := os.ReadDir(parent)
	if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), volumePrefix) && e.Name() != "lost+found"
	}) {
		return err
	}
	return os.Chmod(parent, 0o700)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
