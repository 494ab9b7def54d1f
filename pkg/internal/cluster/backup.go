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

// Backup writes everything that is needed to restore the cluster, except the cluster image. If no encryption is
// given, it encrypts to the public keys in spec.backup.recipients.
func Backup(ctx context.Context, s *session.Session, to backup.OutputFile, encryption backup.Encryption) error {
	ctx, controlPlanes, err := s.LockCluster(ctx)
	if err != nil {
		return err
	}
	if encryption.Passphrase == "" && len(encryption.Recipients) == 0 {
		encryption = s.StoredRecord.Spec.Backup.Encryption()
	}
	defer s.Out.StartTask(ui.ClusterTarget, stepid.BackUp.Named("back up cluster")).End()
	source, index, err := backupSource(ctx, s, controlPlanes)
	if err != nil {
		return err
	}
	intact, err := imagestore.FindIntactBlobs(ctx, imagestore.BlobDirs(controlPlanes)...)
	if err != nil {
		return err
	}
	corrupt, blobs, err := index.DropIncomplete(ctx, intact, intact.Has)
	if err != nil {
		return err
	}
	clusterBlobs, _ := image.Walk(ctx, intact, s.StoredRecord.Image.Root) // If the cluster image is corrupt, the blobs that it shares with other images are saved too.
	inClusterImage := sets.New(lists.Map(clusterBlobs, func(blob v1.Descriptor) v1.Hash { return blob.Digest })...)
	source.BlobSource, source.Blobs = intact, lists.Filter(blobs, func(blob v1.Descriptor) bool { return !inClusterImage.Has(blob.Digest) })
	if err := os.MkdirAll(filepath.Dir(to.Path), 0o700); err != nil {
		return err
	}
	if err := to.Write(ctx, source, encryption); err != nil {
		return err
	}
	for _, name := range corrupt {
		s.Out.Warn("image " + name + " is corrupt on every control plane, so it is not in the backup; run yurtadm status to see how to repair it")
	}
	s.Out.Print(fmt.Sprintf("Cluster %s is backed up to %s. To restore it on new hosts, you also need image %s.", source.Cluster, to.Path, s.StoredRecord.Image))
	return nil
}

// backupSource returns a backup that has the image store's index but none of its blobs.
func backupSource(ctx context.Context, s *session.Session, controlPlanes []*session.Host) (source backup.Source, index store.Index, err error) {
	indexes, err := imagestore.ReadIndexes(ctx, controlPlanes)
	if err != nil {
		return source, index, err
	}
	index = store.Newest(indexes...)
	contents := backup.Contents{Info: backup.Info{Cluster: s.StoredRecord.Spec.Name, Kubernetes: s.StoredRecord.Image.Kubernetes}}
	var recordErr, indexErr error
	contents.Record, recordErr = s.StoredRecord.Encode()
	contents.ImageStoreIndex, indexErr = index.Marshal()
	voter, err := s.FindEtcdVoter(ctx, session.ExcludeNoMember)
	if err := cmp.Or(recordErr, indexErr, err); err != nil {
		return source, index, err
	}
	if source, err = backup.FromControlPlane(ctx, voter.Conn, contents); err != nil {
		err = fmt.Errorf("%s: %w", voter.Address, err)
	}
	return source, index, err
}

// backUpBeforeUpgrade saves a backup on every control plane that has enough disk space. It fails if none has.
func backUpBeforeUpgrade(ctx context.Context, s *session.Session, controlPlanes []*session.Host, policy backup.Policy) error {
	defer s.Out.StartTask(ui.ClusterTarget, stepid.BackUp.Named("back up cluster")).End()
	source, _, err := backupSource(ctx, s, controlPlanes)
	if err != nil {
		return err
	}
	var encoded bytes.Buffer
	if err := source.Encode(ctx, &encoded, policy.Encryption()); err != nil {
		return err
	}
	entry := catalog.NewEntry(catalog.PreUpgrade, source.Info, policy)
	var problems []failure.Problem
	for _, h := range controlPlanes {
		if err := catalog.New(h.Conn).Save(ctx, entry, policy, func(w io.Writer) error {
			_, err := w.Write(encoded.Bytes())
			return err
		}); err != nil {
			problems = append(problems, failure.Problem{Where: h.Address, Text: err.Error()})
		}
	}
	if len(problems) == len(controlPlanes) {
		return &failure.List{Headline: "The backup could not be saved on any control plane, so the upgrade was not started.", Problems: problems}
	}
	for _, problem := range problems {
		s.Out.Warn(problem.Where + " has no copy of the backup: " + problem.Text)
	}
	s.Out.Print(fmt.Sprintf("Cluster %s is backed up. To roll back, run yurtadm restore %s", source.Cluster, entry.Name))
	return nil
}

// StoredBackup is a backup that is stored on control planes. Its JSON is a public format: fields are only ever added.
type StoredBackup struct {
	catalog.Entry
	// Hosts are the control planes that have a copy.
	Hosts []string `json:"hosts"`
}

// ListBackups returns the backups on the reachable control planes, oldest first. It does not need the API server.
func ListBackups(ctx context.Context, s *session.Session) ([]StoredBackup, error) {
	controlPlanes, err := s.InstalledControlPlanes(ctx)
	if err != nil {
		return nil, err
	}
	return listBackups(ctx, controlPlanes)
}

func listBackups(ctx context.Context, controlPlanes []*session.Host) ([]StoredBackup, error) {
	all := []StoredBackup{}
	for _, h := range controlPlanes {
		entries, err := catalog.New(h.Conn).List(ctx)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", h.Address, err)
		}
		for _, entry := range entries {
			if existing := lists.Find(all, func(b *StoredBackup) bool { return b.Name == entry.Name }); existing != nil {
				existing.Hosts = append(existing.Hosts, h.Address)
			} else {
				all = append(all, StoredBackup{entry, []string{h.Address}})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b StoredBackup) int { return a.Time.Compare(b.Time) })
	return all, nil
}
