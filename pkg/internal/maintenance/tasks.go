package maintenance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

// Task is one thing that the program does.
type Task string

// The tasks.
const (
	BackUp            Task = "back up"
	RenewCertificates Task = "renew certificates"
	DefragmentEtcd    Task = "defragment etcd"
)

// backupDue also holds if the last backup is from the future: one of the two times is wrong.
func backupDue(next func(time.Time) time.Time, last, now time.Time) bool {
	return last.IsZero() || last.After(now) || !now.Before(next(last))
}

func (a agent) backUp(ctx context.Context) error {
	backups := catalog.On(a.host)
	next, scheduleErr := a.Backup.ParseSchedule()
	entries, err := backups.List(ctx)
	if err := cmp.Or(scheduleErr, err); err != nil || !backupDue(next, catalog.Last(entries, catalog.Scheduled), time.Now()) {
		return err
	}
	return a.withHostLock(ctx, BackUp, func(ctx context.Context) error {
		source, err := a.backupSource(ctx)
		if err != nil {
			return err
		}
		entry := catalog.NewEntry(catalog.Scheduled, source.Info, a.Backup)
		if err := backups.Save(ctx, entry, a.Backup, func(w io.Writer) error { return source.Encode(ctx, w, a.Backup.Encryption()) }); err != nil {
			return err
		}
		a.log.Info("took a backup", "name", entry.Name)
		return nil
	})
}

// backupSource refuses a member that is cut off, whose stale data would pass for the newest backup.
func (a agent) backupSource(ctx context.Context) (backup.Source, error) {
	view, err := etcd.Ask(ctx, a.host)
	if err == nil && view.Problem != "" {
		err = errors.New(view.Problem)
	}
	if err != nil {
		return backup.Source{}, fmt.Errorf("etcd: %w", err)
	}
	contents := backup.Contents{Info: backup.Info{Cluster: a.Cluster, Kubernetes: a.Kubernetes}}
	record, err := host.ReadFile(ctx, a.host, nodeconfig.RecordCopyFile)
	if err == nil {
		err = json.Unmarshal(record, &contents.Record)
	}
	if err != nil {
		return backup.Source{}, fmt.Errorf("read the cluster's record: %w", err)
	}
	// etcd is backed up whatever the state of the image store.
	if contents.Index, err = host.ReadFile(ctx, a.host, store.IndexPath(nodeconfig.StoreDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return backup.Source{}, err
	}
	return backup.FromControlPlane(ctx, a.host, contents)
}

// renewal also counts a renewal that was interrupted, unless the clock is wrong.
func (a agent) renewal(ctx context.Context) (staticpod.Renewal, error) {
	certs, err := staticpod.Certificates(ctx, a.host)
	if err != nil {
		return staticpod.NotDue, err
	}
	renewal, err := a.Certificates.Renewal(certs, time.Now())
	if err != nil {
		return staticpod.NotDue, err
	}
	if interrupted, err := a.pods().ReissueInterrupted(ctx); interrupted || err != nil {
		return staticpod.Urgent, err
	}
	return renewal, nil
}

func (a agent) renewCertificates(ctx context.Context) error {
	renewal, err := a.renewal(ctx)
	pending, pendingErr := a.pods().RestartPending(ctx)
	if err := cmp.Or(err, pendingErr); err != nil || renewal == staticpod.NotDue && !pending {
		return err
	}
	return a.withHostLock(ctx, RenewCertificates, func(ctx context.Context) error {
		// Without etcd there is no API to keep available, and old certificates may be the cause.
		unlock, err := a.lockCluster(ctx)
		coordinated := err == nil
		if coordinated {
			defer unlock()
		} else if errors.Is(err, errBusy) || renewal == staticpod.Due {
			return err
		}
		if renewal != staticpod.NotDue {
			if err := a.pods().Reissue(ctx, a.Certificates); err != nil {
				return err
			}
		}
		if err := a.pods().RestartStale(ctx, coordinated); err != nil {
			return err
		}
		if after, err := a.renewal(ctx); err != nil || after != staticpod.NotDue {
			return cmp.Or(err, errors.New("a certificate is still due for renewal: run yurtadm certs check"))
		}
		a.log.Info("renewed the certificates", "validity", a.Certificates.Validity.Duration)
		return nil
	})
}

// defragment leaves a member that is down, and an alarm, to status and apply.
func (a agent) defragment(ctx context.Context) error {
	view, err := etcd.Ask(ctx, a.host)
	if err != nil || view.NoSpace || !view.Database.Fragmented() {
		return nil
	}
	return a.withHostLock(ctx, DefragmentEtcd, func(ctx context.Context) error {
		if spare, err := host.SpareBytes(ctx, a.host, a.EtcdDataDir); err != nil || spare < view.Database.InUse {
			return cmp.Or(err, fmt.Errorf("the disk has no room for a copy of the database: free some space in %s", a.EtcdDataDir))
		}
		unlock, err := a.lockCluster(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		health, err := etcd.AskAll(ctx, a.host)
		if err == nil {
			err = etcd.Defragment(ctx, a.host, health)
		}
		if err == nil {
			a.log.Info("defragmented etcd", "bytesBefore", view.Database.Size, "bytesInUse", view.Database.InUse)
		}
		return err
	})
}
