package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/steps/imagestore"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Backup writes all that it takes to make the cluster again, other than its own image. Unless an
// encryption is given, the spec's recipients count.
func Backup(ctx context.Context, s *session.Session, to backup.File, encryption backup.Encryption) error {
	ctx, planes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	if encryption.Passphrase == "" && len(encryption.Recipients) == 0 {
		encryption = s.Stored.Spec.Backup.Encryption()
	}
	defer s.Out.Begin(ui.InCluster, stepid.BackUp.Named("back up cluster")).End()
	source, index, err := backupSource(ctx, s, planes)
	if err != nil {
		return err
	}
	intact, err := imagestore.FindIntact(ctx, imagestore.Stores(planes)...)
	if err != nil {
		return err
	}
	damaged, blobs, err := index.DropIncomplete(ctx, intact, intact.Has)
	if err != nil {
		return err
	}
	own, _ := image.Walk(ctx, intact, s.Stored.Image.Root) // If that is damaged, the blobs that it shares are saved too.
	inOwn := sets.New(lists.Map(own, func(blob v1.Descriptor) v1.Hash { return blob.Digest })...)
	source.Store, source.Blobs = intact, lists.Filter(blobs, func(blob v1.Descriptor) bool { return !inOwn.Has(blob.Digest) })
	if err := os.MkdirAll(filepath.Dir(to.Path), 0o700); err != nil {
		return err
	}
	if err := to.Write(ctx, source, encryption); err != nil {
		return err
	}
	for _, name := range damaged {
		s.Out.Warn("the image " + name + " is damaged on every control plane, so the backup lacks it; yurtadm status says how to repair it")
	}
	s.Out.Say(fmt.Sprintf("Cluster %s is backed up to %s. To restore it on new hosts you need the image %s too.", source.Cluster, to.Path, s.Stored.Image))
	return nil
}

// backupSource returns a backup that lists the store's images, and has none of their blobs.
func backupSource(ctx context.Context, s *session.Session, planes []*session.Host) (source backup.Source, index store.Index, err error) {
	indexes, err := imagestore.ReadIndexes(ctx, planes)
	if err != nil {
		return source, index, err
	}
	index = store.Newest(indexes...)
	contents := backup.Contents{Info: backup.Info{Cluster: s.Stored.Spec.Name, Kubernetes: s.Stored.Image.Kubernetes}}
	var recordErr, indexErr error
	contents.Record, recordErr = s.Stored.Encode()
	contents.Index, indexErr = index.Marshal()
	via, err := s.Voter(ctx, 0)
	if err := cmp.Or(recordErr, indexErr, err); err != nil {
		return source, index, err
	}
	if source, err = backup.FromControlPlane(ctx, via.Conn, contents); err != nil {
		err = fmt.Errorf("%s: %w", via.Address, err)
	}
	return source, index, err
}

// backUpBeforeUpgrade leaves one backup on every control plane that has room for it, and needs at least one.
func backUpBeforeUpgrade(ctx context.Context, s *session.Session, planes []*session.Host, policy backup.Policy) error {
	defer s.Out.Begin(ui.InCluster, stepid.BackUp.Named("back up cluster")).End()
	source, _, err := backupSource(ctx, s, planes)
	if err != nil {
		return err
	}
	var encoded bytes.Buffer
	if err := source.Encode(ctx, &encoded, policy.Encryption()); err != nil {
		return err
	}
	entry := catalog.NewEntry(catalog.PreUpgrade, source.Info, policy)
	var problems []failure.Problem
	for _, h := range planes {
		if err := catalog.On(h.Conn).Save(ctx, entry, policy, func(w io.Writer) error {
			_, err := w.Write(encoded.Bytes())
			return err
		}); err != nil {
			problems = append(problems, failure.Problem{Where: h.Address, Text: err.Error()})
		}
	}
	if len(problems) == len(planes) {
		return &failure.List{Headline: "No control plane could keep a backup, so the upgrade has not begun.", Problems: problems}
	}
	for _, problem := range problems {
		s.Out.Warn(problem.Where + " has no copy of the backup: " + problem.Text)
	}
	s.Out.Say(fmt.Sprintf("Cluster %s is backed up. To go back, run yurtadm restore %s", source.Cluster, entry.Name))
	return nil
}

// StoredBackup is a backup that control planes keep. Its JSON is a public format: fields are only ever added.
type StoredBackup struct {
	catalog.Entry
	// Hosts have a copy each.
	Hosts []string `json:"hosts"`
}

// ListBackups returns the backups on the control planes that answer, oldest first. It needs no API.
func ListBackups(ctx context.Context, s *session.Session) ([]StoredBackup, error) {
	planes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return nil, err
	}
	return listBackups(ctx, planes)
}

func listBackups(ctx context.Context, planes []*session.Host) ([]StoredBackup, error) {
	all := []StoredBackup{}
	for _, h := range planes {
		entries, err := catalog.On(h.Conn).List(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		for _, entry := range entries {
			if known := lists.Find(all, func(b *StoredBackup) bool { return b.Name == entry.Name }); known != nil {
				known.Hosts = append(known.Hosts, h.Address)
			} else {
				all = append(all, StoredBackup{entry, []string{h.Address}})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b StoredBackup) int { return a.Time.Compare(b.Time) })
	return all, nil
}
