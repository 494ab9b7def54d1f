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

// Stage downloads a release, requests a switch to it, and waits for the outcome. attemptID identifies the request.
// Once the host has rejected a request, only a new ID makes it try the release again. Stage changes nothing
// outside release.Dir.
func (s *Store) Stage(ctx context.Context, mirror fetch.Mirror, r release.Release, attemptID string) error {
	if err := validate(r); err != nil {
		return err
	}
	id := r.ID()
	var finished, isLastGood bool
	var dir *os.File
	err := s.withLock(func(st linkTargets) (err error) {
		if st.lastGood == "" {
			return fmt.Errorf("%s is missing, so this host cannot switch releases: run yurtadm apply, or join it again", release.LastGoodLink)
		}
		if finished, err = s.outcome(st, id, attemptID); finished {
			return err
		}
		if isLastGood = st.lastGood == id; !isLastGood {
			s.pruneBeforeDownload(st, r)
		}
		dir, err = s.holdDir(r)
		return err
	})
	if err != nil || finished {
		return err
	}
	defer dir.Close()
	// A request for the last release that passed its trial is a rollback, which must work offline.
	if !isLastGood {
		if err := s.download(ctx, mirror, r); err != nil {
			return err
		}
	}
	if err := s.withLock(func(st linkTargets) error { return s.requestSwitch(st, id, attemptID) }); err != nil {
		return err
	}
	// The systemd unit yurt-switch performs the switch. It starts when release.WantedLink exists.
	s.log.Info("waiting for the host to switch to the release: see journalctl -u yurt-switch", "release", id)
	return s.waitForOutcome(ctx, id, attemptID)
}

// Download downloads a release, and requests no switch. The release stays until the host has switched to another one, or
// has begun to download two others.
func (s *Store) Download(ctx context.Context, mirror fetch.Mirror, r release.Release) error {
	if err := validate(r); err != nil {
		return err
	}
	var dir *os.File
	if err := s.withLock(func(st linkTargets) (err error) {
		s.pruneBeforeDownload(st, r)
		dir, err = s.holdDir(r)
		return err
	}); err != nil {
		return err
	}
	defer dir.Close()
	return s.download(ctx, mirror, r)
}

// holdDir creates and locks a release's directory, so that a switch that finishes meanwhile does not delete it.
func (s *Store) holdDir(r release.Release) (*os.File, error) {
	if err := atomicfile.MkdirAll(s.path(r.Dir()), 0o755); err != nil {
		return nil, err
	}
	return lockDir(s.path(r.Dir()), syscall.LOCK_SH)
}

func (s *Store) download(ctx context.Context, mirror fetch.Mirror, r release.Release) error {
	s.log.Info("downloading the release", "release", r.ID())
	files := r.FilesInReleaseDir()
	for i := range files {
		files[i].Path = s.path(files[i].Path)
	}
	if _, err := mirror.Install(ctx, files); err != nil {
		return err
	}
	return s.withLock(func(linkTargets) error { return s.writeMetadata(r) })
}

func (s *Store) requestSwitch(st linkTargets, id, attemptID string) error {
	rec := s.readAttempts(id)
	requested, known := rec.find(attemptID)
	if !known {
		rec.Attempts, rec.Trials = append(rec.Attempts, attempt{ID: attemptID}), 0
		if err := s.writeAttempts(id, rec); err != nil {
			return err
		}
	}
	if requested.RejectReason != "" && st.lastGood != id {
		return nil
	}
	return s.setLink(release.WantedLink, id)
}

func (s *Store) waitForOutcome(ctx context.Context, id, attemptID string) error {
	for logged := ""; ; {
		// LastError says which connectivity the host lost in the last trial of the release.
		if lastError := s.readConnectivityRecord(id).LastError; lastError != logged {
			if logged = lastError; lastError != "" {
				s.log.Warn("the host rolled back, and will retry the release later", "release", id, "cause", lastError)
			}
		}
		var finished bool
		err := s.withLock(func(st linkTargets) (err error) {
			if finished, err = s.outcome(st, id, attemptID); finished || st.wanted == id {
				return err
			}
			if st.wanted == "" {
				return fmt.Errorf("the host aborted the switch to release %s, or another release was requested: see journalctl -u yurt-switch", id)
			}
			return fmt.Errorf("release %s was requested while the switch to release %s was pending", st.wanted, id)
		})
		if err != nil || finished {
			return err
		}
		if err := s.waitPollInterval(ctx); err != nil {
			return errors.Join(fmt.Errorf("stopped waiting for release %s; the switch continues on the host", id), err)
		}
	}
}

// outcome reports whether an attempt has finished and no switch to it is in progress, and if so why it failed.
func (s *Store) outcome(st linkTargets, id, attemptID string) (bool, error) {
	if st.lastGood == id {
		return st.current == id && st.wanted == "", nil
	}
	if requested, _ := s.readAttempts(id).find(attemptID); requested.RejectReason != "" && st.wanted != id {
		return true, fmt.Errorf("the host rejected release %s and runs %s: %s", id, st.lastGood, requested.RejectReason)
	}
	return false, nil
}
