package maintenance

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/backup/catalog"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/staticpod"
)

// Task names one maintenance task.
type Task string

// The tasks.
const (
	BackUp            Task = "back up"
	RenewCertificates Task = "renew certificates"
	DefragmentEtcd    Task = "defragment etcd"
)

// isBackupDue is also true if the last backup is from the future: one of the two times is wrong.
func isBackupDue(next func(time.Time) time.Time, last, now time.Time) bool {
	return last.IsZero() || last.After(now) || !now.Before(next(last))
}

func (a agent) backUp(ctx context.Context) error {
	next, scheduleErr := a.Backup.ParseSchedule()
	entries, err := catalog.New(a.host).List(ctx)
	if err := cmp.Or(scheduleErr, err); err != nil || !isBackupDue(next, catalog.LastTime(entries, catalog.Scheduled), time.Now()) {
		return err
	}
	return a.withHostLock(ctx, BackUp, func(ctx context.Context) error {
		_, err := a.saveBackup(ctx, catalog.Scheduled)
		return err
	})
}

// BackUpBeforeUpgrade takes a backup on this control plane now, and returns its name.
func BackUpBeforeUpgrade(ctx context.Context, settings Settings, log *slog.Logger) (string, error) {
	ctx, unlock, err := AwaitHostLock(ctx, nodeconfig.LockFile, BackUp, settings.Node)
	if err != nil {
		return "", err
	}
	defer unlock()
	return agent{settings, host.Local(), log}.saveBackup(ctx, catalog.PreUpgrade)
}

func (a agent) saveBackup(ctx context.Context, kind catalog.Kind) (name string, err error) {
	source, err := a.backupSource(ctx)
	if err != nil {
		return "", err
	}
	entry := catalog.NewEntry(kind, source.Info, a.Backup)
	if err := catalog.New(a.host).Save(ctx, entry, a.Backup, func(w io.Writer) error { return source.Encode(ctx, w, a.Backup.Encryption()) }); err != nil {
		return "", err
	}
	a.log.Info("took a backup", "name", entry.Name)
	return entry.Name, nil
}

// backupSource rejects an unhealthy or partitioned etcd member, whose stale data would be mistaken for the newest
// backup.
func (a agent) backupSource(ctx context.Context) (backup.Source, error) {
	member, err := etcd.GetStatus(ctx, a.host)
	if err == nil && member.Problem != "" {
		err = errors.New(member.Problem)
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
		return backup.Source{}, fmt.Errorf("read the cluster record: %w", err)
	}
	// etcd is backed up whatever the state of the image store.
	if contents.ImageStoreIndex, err = host.ReadFile(ctx, a.host, store.IndexPath(nodeconfig.StoreDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return backup.Source{}, err
	}
	return backup.FromControlPlane(ctx, a.host, contents)
}

// checkRenewal returns how soon the certificates must be renewed. An interrupted renewal is urgent, unless the clock is wrong.
func (a agent) checkRenewal(ctx context.Context) (staticpod.RenewalUrgency, error) {
	certs, err := staticpod.ReadCertificates(ctx, a.host)
	if err != nil {
		return staticpod.NotDue, err
	}
	renewal, err := a.Certificates.CheckRenewal(certs, time.Now())
	if err != nil {
		return staticpod.NotDue, err
	}
	if interrupted, err := a.staticPods().IsReissueInterrupted(ctx); interrupted || err != nil {
		return staticpod.Urgent, err
	}
	return renewal, nil
}

func (a agent) renewCertificates(ctx context.Context) error {
	renewal, err := a.checkRenewal(ctx)
	pending, pendingErr := a.staticPods().IsRestartPending(ctx)
	if err := cmp.Or(err, pendingErr); err != nil || renewal == staticpod.NotDue && !pending {
		return err
	}
	return a.withHostLock(ctx, RenewCertificates, func(ctx context.Context) error {
		// The lock in etcd lets one control plane restart at a time. If etcd is down, an urgent renewal or a pending
		// restart goes ahead without it: no API server is available anyway, and expired certificates may be the cause.
		unlock, err := a.lockMaintenanceInEtcd(ctx)
		hasEtcdLock := err == nil
		if hasEtcdLock {
			defer unlock()
		} else if errors.Is(err, errLocked) || renewal == staticpod.Due {
			return err
		}
		if renewal != staticpod.NotDue {
			if err := a.staticPods().Reissue(ctx, a.Certificates); err != nil {
				return err
			}
		}
		// The restart waits for each pod to become healthy only if etcd is up.
		if err := a.staticPods().RestartWithNewCertificates(ctx, hasEtcdLock); err != nil {
			return err
		}
		if after, err := a.checkRenewal(ctx); err != nil || after != staticpod.NotDue {
			return cmp.Or(err, errors.New("a certificate is still due for renewal: run yurtadm certs check"))
		}
		a.log.Info("renewed the certificates", "validity", a.Certificates.Validity.Duration)
		return nil
	})
}

// defragment skips an etcd member that is down or has a NOSPACE alarm: yurtadm status and apply handle those.
func (a agent) defragment(ctx context.Context) error {
	member, err := etcd.GetStatus(ctx, a.host)
	if err != nil || member.NoSpace || !member.Database.IsFragmented() {
		return nil
	}
	return a.withHostLock(ctx, DefragmentEtcd, func(ctx context.Context) error {
		if available, err := host.UsableBytes(ctx, a.host, a.EtcdDataDir); err != nil || available < member.Database.InUse {
			return cmp.Or(err, fmt.Errorf("not enough disk space for a copy of the database: free some space in %s", a.EtcdDataDir))
		}
		unlock, err := a.lockMaintenanceInEtcd(ctx)
		if err != nil {
			return err
		}
		defer unlock()
		health, err := etcd.GetHealth(ctx, a.host)
		if err == nil {
			err = etcd.Defragment(ctx, a.host, health)
		}
		if err == nil {
			a.log.Info("defragmented etcd", "bytesBefore", member.Database.Size, "bytesInUse", member.Database.InUse)
		}
		return err
	})
}
