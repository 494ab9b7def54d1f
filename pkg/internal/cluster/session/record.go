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

// ReadRecord sets Stored, to nil if the cluster has no record or this user may not read it.
func (s *Session) ReadRecord(ctx context.Context) error {
	secret := &corev1.Secret{}
	err := s.API.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceSystem, Name: nodeconfig.RecordSecret}, secret)
	s.forbidden = nil
	switch {
	case apierrors.IsForbidden(err) && s.Local == nil: // Whoever may only roll out daemons need not read it.
		s.forbidden = err
		fallthrough
	case apierrors.IsNotFound(err):
		s.Stored, s.secret = nil, nil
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
	if s.secret = secret; s.Cluster.CACertHash == "" {
		s.Cluster.CACertHash, _ = s.PublishedCACertHash(ctx) // Failing that, the control planes will say.
	}
	return nil
}

// useRecord refuses the record of another cluster than the session's.
func (s *Session) useRecord(record *state.Record, from string) error {
	found := state.ClusterID{Name: record.Spec.Name, CACertHash: cmp.Or(record.CACertHash, s.Cluster.CACertHash)}
	if asked := s.Cluster; cmp.Or(asked.Name, found.Name) != found.Name || cmp.Or(asked.CACertHash, found.CACertHash) != found.CACertHash {
		return &state.WrongClusterError{Host: from, Asked: asked, Found: found}
	}
	if s.Stored = record; s.Cluster != found {
		s.Cluster = found
	}
	return nil
}

// RecordForbidden reports whether Stored is nil because this user may not read it.
func (s *Session) RecordForbidden() bool { return s.forbidden != nil }

// RecordDeleted reports whether Stored comes from a control plane's copy, as the API has none.
func (s *Session) RecordDeleted() bool { return s.Stored != nil && s.secret == nil }

// NeedRecord refuses work that needs the record, if there is none to be had.
func (s *Session) NeedRecord() error {
	const secret = "kube-system/" + nodeconfig.RecordSecret
	switch {
	case s.Stored != nil:
		return nil
	case s.forbidden != nil:
		return errors.New("you may not read the cluster's record, the Secret " + secret + "\n" +
			"ask for the permission to get secrets of that name, or use an administrator's kubeconfig")
	}
	return errors.New("this needs a cluster that yurtadm made, and this one has no record of that (the Secret " + secret + ")\n" +
		"if it was deleted, yurtadm apply restores it; if yurtadm init was interrupted, run it again")
}

// IsStored reports whether the API holds this record.
func (s *Session) IsStored(record *state.Record) bool {
	return s.secret != nil && s.next(record, 0).Equal(s.next(s.Stored, 0))
}

// next returns a record as it is stored with that generation.
func (s *Session) next(record *state.Record, generation int64) *state.Record {
	next := record.Clone()
	next.Generation, next.CACertHash = generation, s.Cluster.CACertHash
	return next
}

// StoreRecord replaces the record. It fails with a conflict if somebody has changed that since it was read.
func (s *Session) StoreRecord(ctx context.Context, record *state.Record) error {
	next := s.next(record, record.Generation)
	if s.Stored != nil {
		next.Advance(s.Stored, s.FileID)
	} else {
		next.Generation++
	}
	data, err := next.Encode()
	if err != nil {
		return err
	}
	secret := &corev1.Secret{ObjectMeta: render.SystemObject(nodeconfig.RecordSecret), Type: recordType, Data: data}
	if s.secret == nil {
		err = s.API.Create(ctx, secret)
	} else {
		secret.ObjectMeta = *s.secret.ObjectMeta.DeepCopy()
		err = s.API.Update(ctx, secret)
	}
	if err != nil {
		return fmt.Errorf("store the cluster's record: %w", err)
	}
	s.Stored, s.secret = next, secret
	s.copyRecord(ctx)
	return nil
}

// EditRecord changes the latest record, if the cluster has one. It needs no lock.
func (s *Session) EditRecord(ctx context.Context, edit func(*state.Record)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		had := s.Stored != nil
		if err := s.ReadRecord(ctx); err != nil {
			return err
		}
		if s.Stored == nil {
			if had {
				return s.NeedRecord()
			}
			return nil
		}
		edited := s.Stored.Clone()
		if edit(edited); s.IsStored(edited) {
			return nil
		}
		defer s.Out.Begin(ui.InCluster, stepid.UpdateRecord.Named("update cluster record")).End()
		if err := s.StoreRecord(ctx, edited); err != nil {
			return err
		}
		return s.Save()
	})
}

// copyRecord writes the record to the control planes that we hold the lock on. yurt-node does the
// same on each, a moment later, for changes that are made without SSH.
func (s *Session) copyRecord(ctx context.Context) {
	text, _ := json.Marshal(s.secret.Data)
	var wg sync.WaitGroup
	// A node may have taken over a control plane's address.
	for _, h := range lists.Filter(s.lock.hosts(), func(h *Host) bool { return !h.Has.IsNode() }) {
		wg.Go(func() {
			// A host gets nothing before its state has been saved for a later reset.
			managed, err := host.Holds(ctx, h.Conn, nodeconfig.IsInstalled)
			if managed {
				err = h.Conn.Write(ctx, host.NewFile(nodeconfig.RecordCopyFile, 0o600, text))
			}
			if err != nil && ctx.Err() == nil {
				s.Out.Warn(fmt.Sprintf("%s did not get a copy of the cluster's record: %s", h.Address, failure.FirstLine(err)))
			}
		})
	}
	wg.Wait()
}

// ErrAPIDown is in the error of FindRecord if the control planes hold a cluster that does not answer.
var ErrAPIDown = errors.New("these hosts already hold a cluster, but its API cannot be read")

// FindRecord connects to the cluster on some control planes, and sets Stored from the API or, if the
// record was deleted there, from its newest copy. On hosts that hold no cluster yet Stored stays nil,
// and begun is the record that an interrupted init left, if any.
func (s *Session) FindRecord(ctx context.Context, planes []*Host) (begun *state.Record, err error) {
	planes = s.Installed(planes)
	apiErr := s.FetchKubeconfig(ctx, s.Local, planes)
	if apiErr == nil {
		if apiErr = s.ReadRecord(ctx); s.Stored != nil || isWrongCluster(apiErr) {
			return nil, apiErr
		}
	}
	copied, copyErr := NewestRecord(ctx, planes, nodeconfig.RecordCopyFile)
	if copied != nil && apiErr == nil {
		return nil, s.useRecord(copied, planes[0].Address)
	}
	if copied == nil {
		if begun, err = NewestRecord(ctx, planes, state.BootstrapRecordFile); begun != nil || err != nil {
			return begun, err
		}
	}
	switch {
	case copied == nil && !slices.ContainsFunc(planes, func(h *Host) bool { return h.Has.EtcdData }):
		return nil, nil
	case apiErr != nil:
		return nil, fmt.Errorf("%w: %w", ErrAPIDown, apiErr)
	}
	return nil, errors.Join(copyErr, failure.Refuse("the Secret kube-system/"+nodeconfig.RecordSecret+" was deleted, and no control plane has a copy",
		"restore a backup with yurtadm restore"))
}

// NewestRecord reads a file that holds a record from each host that has it. It fails only if there
// are such files and none can be read.
func NewestRecord(ctx context.Context, planes []*Host, path string) (newest *state.Record, err error) {
	for _, h := range planes {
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
