package catalog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
)

// smallDisk is the local host, with limited disk space for backups.
type smallDisk struct {
	host.Host
	dir       string
	available int64
}

func (d *smallDisk) Run(ctx context.Context, cmd host.Command) error {
	if cmd.Args[0] != "stat" {
		return d.Host.Run(ctx, cmd)
	}
	const safetyMargin = 512 << 20 // host.UsableBytes subtracts it.
	free := d.available + safetyMargin
	files, _ := filepath.Glob(filepath.Join(d.dir, "*", backupFile))
	for _, file := range files {
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		free -= info.Size()
	}
	const totalBlocks, blockSize = 0, 1
	_, err := fmt.Fprintln(cmd.Stdout, free, totalBlocks, blockSize)
	return err
}

func newCatalog(t *testing.T) (Catalog, *smallDisk) {
	root := t.TempDir()
	disk := &smallDisk{Host: host.Local(), dir: filepath.Join(root, "backups"), available: 1 << 30}
	return Catalog{Host: disk, Dir: disk.dir, ImageStoreDir: filepath.Join(root, "store")}, disk
}

func entryOfYear(kind Kind, year int) Entry {
	return NewEntry(kind, backup.Info{Time: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)}, backup.Policy{})
}

func content(size int) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, strings.Repeat("x", size))
		return err
	}
}

// save adds a backup of 100 bytes for each year, and returns the last one's name. A keep of 0 means the default.
func save(t *testing.T, c Catalog, kind Kind, keep int, years ...int) (name string) {
	t.Helper()
	for _, year := range years {
		entry := entryOfYear(kind, year)
		require.NoError(t, c.Save(t.Context(), entry, backup.Policy{Keep: keep}, content(100)))
		name = entry.Name
	}
	return name
}

func requireYears(t *testing.T, c Catalog, want ...int) {
	t.Helper()
	entries, err := c.List(t.Context())
	require.NoError(t, err)
	var years []int
	for _, entry := range entries {
		years = append(years, entry.Time.Year())
	}
	require.Equal(t, want, years)
	left, err := os.ReadDir(c.Dir)
	require.NoError(t, err)
	require.Len(t, left, len(want))
}

func TestLastFiveOfEachKindAreKeptRegardlessOfClock(t *testing.T) {
	c, _ := newCatalog(t)
	save(t, c, PreUpgrade, 0, 2020)
	save(t, c, Scheduled, 0, 2099, 2021, 2022, 2023, 2024, 1970)
	requireYears(t, c, 2020, 2021, 2022, 2023, 2024, 1970)
	info, err := os.Stat(c.Dir)
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o700), info.Mode().Perm())
}

func TestNoBackupOverwritesAnother(t *testing.T) {
	c, _ := newCatalog(t)
	entry := entryOfYear(PreUpgrade, 2020)
	require.NoError(t, c.Save(t.Context(), entry, backup.Policy{}, content(1)))
	require.Error(t, c.Save(t.Context(), entry, backup.Policy{}, content(2)))
	kept, err := os.ReadFile(filepath.Join(c.Dir, entry.Name, backupFile))
	require.NoError(t, err)
	require.Equal(t, "x", string(kept))
}

func TestBackupInUseIsNotRotated(t *testing.T) {
	c, disk := newCatalog(t)
	_, err := c.Protect(t.Context(), save(t, c, Scheduled, 1, 2020))
	require.NoError(t, err)
	disk.available = 300
	save(t, c, Scheduled, 1, 2021, 2022)
	requireYears(t, c, 2020, 2022)
	require.NoError(t, c.UnprotectAll(t.Context()))
	save(t, c, Scheduled, 1, 2023)
	requireYears(t, c, 2023)
}

func TestBackupNeverFillsDisk(t *testing.T) {
	c, disk := newCatalog(t)
	save(t, c, PreUpgrade, 0, 2020)
	save(t, c, Scheduled, 0, 2021, 2022, 2023)
	disk.available = 450
	save(t, c, Scheduled, 0, 2024)
	requireYears(t, c, 2020, 2022, 2023, 2024)

	disk.available = 250
	require.ErrorIs(t, c.Save(t.Context(), entryOfYear(Scheduled, 2025), backup.Policy{}, content(100)), ErrNoSpace)
	requireYears(t, c, 2020, 2022, 2023, 2024)
}

func TestOnlyBlobsWithoutOtherLinksAreReclaimable(t *testing.T) {
	c, _ := newCatalog(t)
	blobs := store.BlobDir(c.ImageStoreDir)
	require.NoError(t, os.MkdirAll(blobs, 0o700))
	for name, size := range map[string]int{"kept": 1000, "dropped": 7} {
		require.NoError(t, os.WriteFile(filepath.Join(blobs, name), make([]byte, size), 0o600))
	}
	save(t, c, Scheduled, 0, 2020, 2021)
	require.NoError(t, os.Remove(filepath.Join(blobs, "dropped")))
	all, err := c.list(t.Context())
	require.NoError(t, err)
	for count, want := range []int64{0, 100, 207} {
		freed, err := c.reclaimableBytes(t.Context(), all[:count])
		require.NoError(t, err)
		require.Equal(t, want, freed)
	}
}

func TestCancelledRestoreUndoesOnlyItsOwnProtection(t *testing.T) {
	c, _ := newCatalog(t)
	name := save(t, c, Scheduled, 1, 2020)
	first, err := c.Protect(t.Context(), name)
	require.NoError(t, err)
	second, err := c.Protect(t.Context(), name)
	require.NoError(t, err)
	require.NoError(t, second(t.Context()))
	save(t, c, Scheduled, 1, 2021)
	requireYears(t, c, 2020, 2021)
	require.NoError(t, first(t.Context()))
	save(t, c, Scheduled, 1, 2022)
	requireYears(t, c, 2022)
	_, err = c.Protect(t.Context(), name)
	require.ErrorContains(t, err, name)
}

func TestFailedBackupKeepsExistingOnes(t *testing.T) {
	c, _ := newCatalog(t)
	save(t, c, Scheduled, 1, 2020)
	broken := func(w io.Writer) error { return errors.Join(content(50)(w), io.ErrUnexpectedEOF) }
	require.ErrorIs(t, c.Save(t.Context(), entryOfYear(Scheduled, 2021), backup.Policy{Keep: 1}, broken), io.ErrUnexpectedEOF)
	requireYears(t, c, 2020)
}

func TestBackupKeepsBlobsDeletedFromStore(t *testing.T) {
	c, _ := newCatalog(t)
	digest := v1.Hash{Algorithm: "sha256", Hex: host.Sum([]byte("layer"))}
	require.NoError(t, os.MkdirAll(store.BlobDir(c.ImageStoreDir), 0o700))
	require.NoError(t, os.WriteFile(store.BlobPath(c.ImageStoreDir, digest), []byte("layer"), 0o600))
	name := save(t, c, PreUpgrade, 0, 2020)
	require.NoError(t, os.RemoveAll(c.ImageStoreDir))
	kept, err := os.ReadFile(filepath.Join(c.BlobDir(name), digest.Hex))
	require.NoError(t, err)
	require.Equal(t, "layer", string(kept))
}
