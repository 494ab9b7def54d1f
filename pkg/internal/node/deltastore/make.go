package deltastore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/yurtadm/yurtadm/pkg/internal/delta"
	"github.com/yurtadm/yurtadm/pkg/internal/delta/lookup"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/node/durable"
)

// makeTimeout keeps one delta from blocking all others.
const makeTimeout = 20 * time.Minute

func (s *Server) findOrMake(p pair) lookup.Answer {
	if answer, found := s.cache.get(s.ctx, p); found {
		return answer
	}
	s.makeDeltaMu.Lock()
	defer s.makeDeltaMu.Unlock()
	defer debug.FreeOSMemory() // An idle process would keep the memory for minutes.
	ctx, cancel := context.WithTimeout(s.ctx, makeTimeout)
	defer cancel()
	start, log := time.Now(), s.config.Log.With("base", p.base.String(), "target", p.target.String())
	answer, err := s.make(ctx, p)
	if err == nil {
		err = s.cache.put(p, answer)
	}
	if err != nil {
		log.Warn("cannot make a delta, so nodes download the whole blob", "cause", err)
		return lookup.Answer{Status: lookup.None}
	}
	if answer.Status == lookup.Ready {
		log.Info("made a delta", "size", answer.Size, "duration", time.Since(start).Round(time.Millisecond))
	}
	return answer
}

// make answers None for a delta that is too large to be useful. Unlike an error, that answer is cached on disk.
func (s *Server) make(ctx context.Context, p pair) (lookup.Answer, error) {
	if err := s.cache.create(); err != nil {
		return lookup.Answer{}, err
	}
	space, err := durable.MaxTempFileSize(s.cache.dir)
	if err != nil {
		return lookup.Answer{}, err
	}
	baseBlob, _, err := s.openBlob(ctx, p.base)
	if err != nil {
		return lookup.Answer{}, err
	}
	defer baseBlob.Close()
	base, err := delta.DecompressToFile(s.cache.dir, space, baseBlob)
	if err != nil {
		return lookup.Answer{}, fmt.Errorf("decompress the base into %s, which has room for %d bytes: %w", s.cache.dir, space, err)
	}
	defer base.Close()
	targetBlob, targetSize, err := s.openBlob(ctx, p.target)
	if err != nil {
		return lookup.Answer{}, err
	}
	defer targetBlob.Close()
	target, err := delta.Decompress(targetBlob)
	if err != nil {
		return lookup.Answer{}, err
	}
	defer target.Close()

	answer := lookup.Answer{Status: lookup.Ready, Base: p.base}
	maxSize := min(delta.MaxUsefulSize(targetSize), s.config.MaxCacheSize/2)
	answer.Digest, answer.Size, err = s.cache.addBlob(min(maxSize, space), func(w io.Writer) (err error) {
		answer.ContentSize, err = delta.Make(ctx, w, base.SectionReader, io.LimitReader(target, delta.MaxContentSize+1))
		return err
	})
	if errors.Is(err, delta.ErrTooLarge) && maxSize <= space || answer.ContentSize > delta.MaxContentSize {
		return lookup.Answer{Status: lookup.None}, nil
	}
	return answer, err
}

// openBlob verifies the blob while it is read, so that no delta is made from a corrupt one.
func (s *Server) openBlob(ctx context.Context, digest v1.Hash) (io.ReadCloser, int64, error) {
	info, err := os.Stat(store.BlobPath(s.config.StoreDir, digest))
	if err != nil {
		return nil, 0, err
	}
	blob, err := image.OpenBlob(ctx, image.DirBlobs(s.config.StoreDir), v1.Descriptor{Digest: digest, Size: info.Size()})
	return blob, info.Size(), err
}
