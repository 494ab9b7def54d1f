package releases

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/node/fetch"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// Stage puts a release in the store, asks the host to switch to it, and waits for the outcome. An
// attempt that the host has refused stays refused. It touches nothing outside release.Dir.
func (s *Store) Stage(ctx context.Context, mirror fetch.Mirror, r release.Release, attemptID string) error {
	if err := validate(r); err != nil {
		return err
	}
	id := r.ID()
	var decided, inUse bool
	var folder *os.File
	err := s.locked(func(st state) (err error) {
		if st.good == "" {
			return fmt.Errorf("%s is missing, so this host cannot switch releases: run yurtadm apply, or join it again", release.Good)
		}
		if decided, err = s.outcome(st, id, attemptID); decided {
			return err
		}
		inUse = st.good == id
		if err := atomicfile.MkdirAll(s.path(r.Folder()), 0o755); err != nil {
			return err
		}
		// The lock keeps a switch that ends meanwhile from collecting the folder.
		folder, err = lockDir(s.path(r.Folder()), syscall.LOCK_SH)
		return err
	})
	if err != nil || decided {
		return err
	}
	defer folder.Close()
	// A return to the good release must not wait for the link.
	if !inUse {
		if err := s.download(ctx, mirror, r); err != nil {
			return err
		}
	}
	if err := s.locked(func(st state) error { return s.request(st, id, attemptID) }); err != nil {
		return err
	}
	s.log.Info("waiting for the host to try the release: see journalctl -u yurt-switch", "release", id)
	return s.await(ctx, id, attemptID)
}

func (s *Store) download(ctx context.Context, mirror fetch.Mirror, r release.Release) error {
	s.log.Info("staging", "release", r.ID())
	files := r.StoredFiles()
	for i := range files {
		files[i].Path = s.path(files[i].Path)
	}
	if _, err := mirror.Install(ctx, files); err != nil {
		return err
	}
	return s.locked(func(state) error { return s.describe(r) })
}

func (s *Store) request(st state, id, attemptID string) error {
	rec := s.record(id)
	asked, known := rec.find(attemptID)
	if !known {
		rec.Attempts, rec.Trials = append(rec.Attempts, attempt{ID: attemptID}), 0
		if err := s.writeRecord(id, rec); err != nil {
			return err
		}
	}
	if asked.Refusal != "" && st.good != id {
		return nil
	}
	return s.point(release.Wanted, id)
}

func (s *Store) await(ctx context.Context, id, attemptID string) error {
	for logged := ""; ; {
		if lost := s.contactRecord(id).Lost; lost != logged {
			if logged = lost; lost != "" {
				s.log.Warn("the host went back, and tries the release again later", "release", id, "cause", lost)
			}
		}
		var decided bool
		err := s.locked(func(st state) (err error) {
			if decided, err = s.outcome(st, id, attemptID); decided || st.wanted == id {
				return err
			}
			if st.wanted == "" {
				return fmt.Errorf("the host gave up release %s, or was asked for another: see journalctl -u yurt-switch", id)
			}
			return fmt.Errorf("the host was asked for release %s while it was to try %s", st.wanted, id)
		})
		if err != nil || decided {
			return err
		}
		if err := s.pause(ctx); err != nil {
			return errors.Join(fmt.Errorf("stopped waiting for release %s, which the host goes on trying", id), err)
		}
	}
}

// outcome reports whether an attempt is over and the host at rest, and if so why it failed.
func (s *Store) outcome(st state, id, attemptID string) (bool, error) {
	if st.good == id {
		return st.current == id && st.wanted == "", nil
	}
	if asked, _ := s.record(id).find(attemptID); asked.Refusal != "" && st.wanted != id {
		return true, fmt.Errorf("the host refused release %s and runs %s: %s", id, st.good, asked.Refusal)
	}
	return false, nil
}
