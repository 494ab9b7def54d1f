package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

const recordType = "yurtadm.io/cluster-record"

// ReadRecord sets StoredRecord, to nil if the cluster has no record or this user may not read it.
func (s *Session) ReadRecord(ctx context.Context) error {
	secret := &corev1.Secret{}
	err := s.API.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: nodeconfig.RecordSecret}, secret)
	s.forbiddenErr = nil
	switch {
	case apierrors.IsForbidden(err) && s.LocalClusterfile == nil: // A user who only rolls out daemons does not need it.
		s.forbiddenErr = err
		fallthrough
	case apierrors.IsNotFound(err):
		s.StoredRecord, s.recordSecret = nil, nil
		return nil
	case err != nil:
		return err
	}
	record, err := state.DecodeRecord(secret.Data)
	if err == nil {
		err = s.useRecord(record, "the API server")
	}
	if err != nil {
		return err
	}
	if s.recordSecret = secret; s.Cluster.CACertHash == "" {
		s.Cluster.CACertHash, _ = s.PublishedCACertHash(ctx) // On failure, the hash is read from the control planes later.
	}
	return nil
}

// useRecord sets StoredRecord. It rejects a record that belongs to another cluster. from names the record's source, for
// that error.
func (s *Session) useRecord(record *state.Record, from string) error {
	found := state.ClusterID{Name: record.Spec.Name, CACertHash: cmp.Or(record.CACertHash, s.Cluster.CACertHash)}
	if expected := s.Cluster; cmp.Or(expected.Name, found.Name) != found.Name || cmp.Or(expected.CACertHash, found.CACertHash) != found.CACertHash {
		return &state.WrongClusterError{Host: from, Expected: expected, Found: found}
	}
	if s.StoredRecord = record; s.Cluster != found {
		s.Cluster = found
	}
	return nil
}

// IsRecordReadForbidden reports whether StoredRecord is nil because this user may not read it.
func (s *Session) IsRecordReadForbidden() bool { return s.forbiddenErr != nil }

// RecordDeleted reports whether StoredRecord comes from a control plane's copy, because the Secret is missing.
func (s *Session) RecordDeleted() bool { return s.StoredRecord != nil && s.recordSecret == nil }

// ErrRecordForbidden is the error of RequireRecord for a user who may not read the record.
var ErrRecordForbidden = errors.New("permission denied: cannot read the cluster record (Secret kube-system/" + nodeconfig.RecordSecret + ")\n" +
	"this requires the role " + access.Admin.ClusterRole() + ", or the RBAC permission to get that Secret")

// RequireRecord returns an error if the cluster record is not available.
func (s *Session) RequireRecord() error {
	const secret = "kube-system/" + nodeconfig.RecordSecret
	switch {
	case s.StoredRecord != nil:
		return nil
	case s.forbiddenErr != nil:
		return ErrRecordForbidden
	}
	return errors.New("this command requires a cluster created by yurtadm, but the cluster record (Secret " + secret + ") was not found\n" +
		"if it was deleted, yurtadm apply restores it; if yurtadm init was interrupted, run it again")
}

// IsRecordStored reports whether this record equals the one in the API server.
func (s *Session) IsRecordStored(record *state.Record) bool {
	return s.recordSecret != nil && s.withGeneration(record, 0).Equal(s.withGeneration(s.StoredRecord, 0))
}

// withGeneration returns a copy of a record as it would be stored with that generation.
func (s *Session) withGeneration(record *state.Record, generation int64) *state.Record {
	clone := record.Clone()
	clone.Generation, clone.CACertHash = generation, s.Cluster.CACertHash
	return clone
}

// StoreRecord replaces the record. It fails with a conflict if the record has changed since it was read.
func (s *Session) StoreRecord(ctx context.Context, record *state.Record) error {
	updated := s.withGeneration(record, record.Generation)
	if s.StoredRecord != nil {
		updated.AdvanceGeneration(s.StoredRecord, s.ClusterfileID)
	} else {
		updated.Generation++
	}
	data, err := updated.Encode()
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: render.KubeSystemMeta(nodeconfig.RecordSecret), Type: recordType, Data: data}
	if s.recordSecret == nil {
		err = s.API.Create(ctx, secret)
	} else {
		secret.ObjectMeta = *s.recordSecret.ObjectMeta.DeepCopy()
		err = s.API.Update(ctx, secret)
	}
	if err != nil {
		return fmt.Errorf("store the cluster record: %w", err)
	}
	s.StoredRecord, s.recordSecret = updated, secret
	s.copyRecord(ctx)
	return nil
}

// EditRecord changes the latest record, if the cluster has one. The caller does not need the cluster lock.
func (s *Session) EditRecord(ctx context.Context, edit func(*state.Record)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		hadRecord := s.StoredRecord != nil
		if err := s.ReadRecord(ctx); err != nil {
			return err
		}
		if s.StoredRecord == nil {
			if hadRecord {
				return s.RequireRecord()
			}
			return nil
		}
		edited := s.StoredRecord.Clone()
		if edit(edited); s.IsRecordStored(edited) {
			return nil
		}
		defer s.Out.StartTask(ui.ClusterTarget, stepid.UpdateRecord.Named("update cluster record")).End()
		if err := s.StoreRecord(ctx, edited); err != nil {
			return err
		}
		return s.SaveToHome()
	})
}

// copyRecord writes the record to the control planes where this run holds the lock. yurt-node does the same on each
// control plane a moment later, which covers changes that are made without SSH.
func (s *Session) copyRecord(ctx context.Context) {
	text, _ := json.Marshal(s.recordSecret.Data)
	var wg sync.WaitGroup
	// Skip a worker node that has taken over a control plane's address.
	for _, h := range lists.Filter(s.lock.hosts(), func(h *Host) bool { return !h.Observed.IsWorkerNode() }) {
		wg.Go(func() {
			// Write nothing to a host before its original state has been saved for a later reset.
			managed, err := host.CheckCondition(ctx, h.Conn, nodeconfig.IsInstalledShellTest)
			if managed {
				err = h.Conn.Write(ctx, host.NewFile(nodeconfig.RecordCopyFile, 0o600, text))
			}
			if err != nil && ctx.Err() == nil {
				s.Out.Warn(fmt.Sprintf("%s: cannot save a copy of the cluster record: %s", h.Address, failure.FirstLine(err)))
			}
		})
	}
	wg.Wait()
}

// ErrAPIDown is wrapped by FindRecord if the control planes have a cluster whose API server is unavailable.
var ErrAPIDown = errors.New("these hosts already have a cluster, but its Kubernetes API is unavailable")

// FindRecord connects to the cluster on the given control planes, and sets StoredRecord from the API server or, if
// the Secret was deleted, from the newest copy. If the hosts have no cluster yet, StoredRecord stays nil, and
// bootstrapRecord is the record that an interrupted init left, if any.
func (s *Session) FindRecord(ctx context.Context, controlPlanes []*Host) (bootstrapRecord *state.Record, err error) {
	controlPlanes = s.FilterInstalledControlPlanes(controlPlanes)
	apiErr := s.FetchKubeconfig(ctx, s.LocalClusterfile, controlPlanes)
	if apiErr == nil {
		if apiErr = s.ReadRecord(ctx); s.StoredRecord != nil || isWrongCluster(apiErr) {
			return nil, apiErr
		}
	}
	recordCopy, copyErr := NewestRecord(ctx, controlPlanes, nodeconfig.RecordCopyFile)
	if recordCopy != nil && apiErr == nil {
		return nil, s.useRecord(recordCopy, controlPlanes[0].Address)
	}
	if recordCopy == nil {
		if bootstrapRecord, err = NewestRecord(ctx, controlPlanes, state.BootstrapRecordFile); bootstrapRecord != nil || err != nil {
			return bootstrapRecord, err
		}
	}
	switch {
	case recordCopy == nil && !slices.ContainsFunc(controlPlanes, func(h *Host) bool { return h.Observed.HasEtcdData }):
		return nil, nil
	case apiErr != nil:
		return nil, fmt.Errorf("%w: %w", ErrAPIDown, apiErr)
	}
	return nil, errors.Join(copyErr, failure.Refuse("the Secret kube-system/"+nodeconfig.RecordSecret+" was deleted, and no control plane has a copy",
		"restore a backup with yurtadm restore"))
}

// NewestRecord reads a record file from each host that has it, and returns the highest generation. It fails
// only if such files exist and none is readable.
func NewestRecord(ctx context.Context, controlPlanes []*Host, path string) (newest *state.Record, err error) {
	for _, h := range controlPlanes {
		record, readErr := readRecordFile(ctx, h, path)
		if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("%s: %s: %w", h.Address, path, readErr))
		} else if readErr == nil && (newest == nil || record.Generation > newest.Generation) {
			newest = record
		}
	}
	if newest != nil {
		return newest, nil
	}
	return nil, err
}

func readRecordFile(ctx context.Context, h *Host, path string) (*state.Record, error) {
	text, err := host.ReadFile(ctx, h.Conn, path)
	if err != nil {
		return nil, err
	}
	var data state.RecordData
	if err := json.Unmarshal(text, &data); err != nil {
		return nil, err
	}
	return state.DecodeRecord(data)
}
