package managementserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"sync"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/yurtadm/yurtadm/pkg/internal/atomicfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/store"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/management"
	"github.com/yurtadm/yurtadm/pkg/internal/node/scrub"
)

const (
	// grantLifetime is how long a user may send the blobs of an accepted upload. The client asks again after that.
	grantLifetime = 24 * time.Hour
	// touchAfter is the age at which a received blob's modification time is renewed. It is well below half of the hour
	// after which yurt-node deletes an unchanged blob that no index lists.
	touchAfter = 20 * time.Minute
)

// uploads receives blobs into the image store's directory. Until an index lists them, no node can pull them by name, and
// they are garbage-collected like any other unused file.
type uploads struct {
	dir string

	mu     sync.Mutex
	grants map[grantKey]grant
	// writes has the request that is writing each partial file.
	writes map[grantKey]*activeWrite
}

type grantKey struct {
	user   string
	digest v1.Hash
}

// grant allows a user to send one blob.
type grant struct {
	size    int64
	expires time.Time
}

type activeWrite struct {
	interrupt func()
	done      chan struct{}
}

func newUploads(dir string) *uploads {
	return &uploads{dir: dir, grants: map[grantKey]grant{}, writes: map[grantKey]*activeWrite{}}
}

// partialPath differs for each user, so that nobody can spoil another's upload.
func (u *uploads) partialPath(key grantKey) string {
	return fmt.Sprintf("%s.upload-%.8x", store.BlobPath(u.dir, key.digest), sha256.Sum256([]byte(key.user)))
}

// findMissing returns the blobs of which the store has no intact copy, each with the size of the user's partial file.
func (u *uploads) findMissing(ctx context.Context, user string, blobs []v1.Descriptor) ([]management.MissingBlob, error) {
	report, err := scrub.Check(ctx, u.dir)
	if err != nil {
		return nil, err
	}
	intact, missing := sets.New(report.Intact...), []management.MissingBlob{}
	for _, blob := range lists.Filter(blobs, func(blob v1.Descriptor) bool { return !intact.Has(blob.Digest) }) {
		m := management.MissingBlob{Blob: image.StripDescriptor(blob)}
		if info, err := os.Stat(u.partialPath(grantKey{user, blob.Digest})); err == nil && info.Size() <= blob.Size {
			m.Offset = info.Size()
		}
		missing = append(missing, m)
	}
	return missing, nil
}

// allow lets a user send blobs.
func (u *uploads) allow(user string, missing []management.MissingBlob) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(u.grants, func(_ grantKey, g grant) bool { return now.After(g.expires) })
	for _, m := range missing {
		u.grants[grantKey{user, m.Blob.Digest}] = grant{m.Blob.Size, now.Add(grantLifetime)}
	}
}

// keepReceived postpones the garbage collection of the blobs that a user has sent, while the upload continues.
func (u *uploads) keepReceived(user string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := time.Now()
	for key := range u.grants {
		path := store.BlobPath(u.dir, key.digest)
		if key.user != user {
			continue
		}
		if info, err := os.Stat(path); err == nil && now.Sub(info.ModTime()) > touchAfter {
			_ = os.Chtimes(path, now, now) // At worst the client sends the blob again.
		}
	}
}

// blobPart is the rest of a blob, from an offset.
type blobPart struct {
	grantKey
	offset int64
	// length is -1 if it is not known in advance.
	length int64
	body   io.Reader
	// interrupt makes a read of body fail.
	interrupt func()
}

// takeOver interrupts an earlier request for the same blob, whose connection may be dead without anyone knowing yet.
func (u *uploads) takeOver(part blobPart) (size int64, release func(), err error) {
	own := &activeWrite{part.interrupt, make(chan struct{})}
	u.mu.Lock()
	g, isAllowed := u.grants[part.grantKey]
	if !isAllowed || time.Now().After(g.expires) {
		u.mu.Unlock()
		return 0, nil, management.Errorf(http.StatusConflict, "blob %s is not part of an image that this control plane has accepted from you", part.digest)
	}
	earlier := u.writes[part.grantKey]
	u.writes[part.grantKey] = own
	if earlier != nil {
		earlier.interrupt() // Under the lock, because that request must not have ended.
	}
	u.mu.Unlock()
	if earlier != nil {
		<-earlier.done
	}
	return g.size, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if close(own.done); u.writes[part.grantKey] == own {
			delete(u.writes, part.grantKey)
		}
	}, nil
}

// write appends to the partial file, and gives it the blob's name once it is complete and matches the digest.
func (u *uploads) write(part blobPart) error {
	size, release, err := u.takeOver(part)
	if err != nil {
		return err
	}
	defer release()
	tooLarge := management.Errorf(http.StatusRequestEntityTooLarge, "blob %s is larger than the %d bytes that its image lists", part.digest, size)
	if part.offset > size || part.length > size-part.offset {
		return tooLarge
	}
	if err := atomicfile.MkdirAll(store.BlobDir(u.dir), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(u.partialPath(part.grantKey), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go wait.UntilWithContext(ctx, func(context.Context) { u.keepReceived(part.user) }, touchAfter)
	if err := appendPart(file, part, size); err != nil {
		return err
	}
	if extra, _ := io.CopyN(io.Discard, part.body, 1); extra > 0 {
		return errors.Join(tooLarge, os.Remove(file.Name()))
	}
	return u.finish(file, part)
}

func appendPart(file *os.File, part blobPart, size int64) error {
	// The interrupted request may have written more since the client was told the offset.
	if info, err := file.Stat(); err != nil {
		return err
	} else if info.Size() < part.offset {
		return management.Errorf(http.StatusConflict, "the control plane has only %d bytes of blob %s", info.Size(), part.digest)
	}
	if err := file.Truncate(part.offset); err != nil {
		return err
	}
	_, err := io.CopyN(io.NewOffsetWriter(file, part.offset), part.body, size-part.offset)
	if _, isDiskError := errors.AsType[*fs.PathError](err); err != nil && !isDiskError {
		return management.Errorf(http.StatusConflict, "the upload of blob %s was interrupted: %v", part.digest, err)
	}
	return err
}

func (u *uploads) finish(file *os.File, part blobPart) error {
	digest, _, err := v1.SHA256(file)
	if err != nil {
		return err
	}
	if digest != part.digest {
		code := http.StatusBadRequest
		if part.offset > 0 { // A power failure may have damaged the first part, so the client starts again.
			code = http.StatusConflict
		}
		return errors.Join(management.Errorf(code, "the content of blob %s has the digest %s", part.digest, digest), os.Remove(file.Name()))
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), store.BlobPath(u.dir, digest)); err != nil {
		return err
	}
	return atomicfile.Sync(store.BlobDir(u.dir))
}
