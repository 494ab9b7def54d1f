package history

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

const (
	// saveTimeout limits how long one save can delay a command.
	saveTimeout = 10 * time.Second
	// After maxEagerSaves, an unfinished entry is saved once in each saveInterval. A command may start thousands of pools in turn.
	maxEagerSaves = 5
	saveInterval  = time.Minute
)

// Command is what the client reports about a run.
type Command struct {
	// Text is the command line without secrets.
	Text string
	// LocalUser is USER@HOST. It is recorded only for the shared admin credential.
	LocalUser string
}

type (
	commandKey  struct{}
	recorderKey struct{}
)

// WithCommand returns a context in which Track records that command.
func WithCommand(ctx context.Context, command Command) context.Context {
	return context.WithValue(ctx, commandKey{}, command)
}

// Record runs work as Track describes, and returns its error. work must use the context that it gets.
func Record(ctx context.Context, s *session.Session, command string, work func(context.Context) error) error {
	ctx, finish := Track(WithCommand(ctx, Command{Text: command}), s)
	err := work(ctx)
	finish(err)
	return err
}

// Track records the context's command, if it has one. The entry is written before the first change that is made with
// the returned context: an API write, or a call of Begin. So a command that changes nothing leaves no entry. Call finish
// with the command's result before the session is closed. If the entry cannot be saved, finish prints a warning.
func Track(ctx context.Context, s *session.Session) (_ context.Context, finish func(error)) {
	command, isSet := ctx.Value(commandKey{}).(Command)
	if !isSet {
		return ctx, func(error) {}
	}
	r := &recorder{session: s, localUser: command.LocalUser, notes: newNotes()}
	r.entry = Entry{ID: rand.Text()[:12], Change: Change{Command: cleanCommand(command.Text), Result: NotFinished}}
	return kube.WithWriteHook(context.WithValue(ctx, recorderKey{}, r), r.beforeWrite), func(err error) { r.finish(ctx, err) }
}

// WithoutRecording returns a context whose writes start no entry.
func WithoutRecording(ctx context.Context) context.Context {
	return kube.WithWriteHook(context.WithValue(ctx, recorderKey{}, nil), nil)
}

// Begin writes the entry, unless that has been done. Call it before a change that is not an API write.
func Begin(ctx context.Context) {
	update(ctx, func(r *recorder) {
		if r.began.IsZero() {
			r.began = time.Now()
			r.saveProgress(ctx, r.session.API)
		}
	})
}

// update calls edit with the context's recorder, if it has one.
func update(ctx context.Context, edit func(*recorder)) {
	if r, isTracked := ctx.Value(recorderKey{}).(*recorder); isTracked {
		r.mu.Lock()
		defer r.mu.Unlock()
		edit(r)
	}
}

// recorder keeps the entry of one run.
type recorder struct {
	session   *session.Session
	localUser string

	// mu is held during a save, so that no parallel step acts before the entry is written.
	mu    sync.Mutex
	entry Entry
	// notes are what the command's code has reported about its change, such as the pools and the image.
	notes notes
	// began is the local time of the first change, or zero.
	began       time.Time
	isSaved     bool
	attempts    int
	lastAttempt time.Time
}

// beforeWrite also saves the entry of a command that began while the API server was down, such as init.
func (r *recorder) beforeWrite(ctx context.Context, api *kube.Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.began.IsZero() {
		r.began = time.Now()
	}
	if !r.isSaved {
		r.saveProgress(ctx, api)
	}
}

// saveProgress ignores a failure, because finish saves the entry again.
func (r *recorder) saveProgress(ctx context.Context, api *kube.Client) {
	if api == nil || (r.attempts >= maxEagerSaves && time.Since(r.lastAttempt) < saveInterval) {
		return
	}
	if err := r.save(ctx, api); errors.Is(err, context.DeadlineExceeded) {
		r.attempts = maxEagerSaves
	}
	r.attempts, r.lastAttempt = r.attempts+1, time.Now()
}

func (r *recorder) save(ctx context.Context, api *kube.Client) error {
	if api == nil {
		return errors.New("the Kubernetes API is unavailable")
	}
	ctx, cancel := context.WithTimeout(WithoutRecording(ctx), saveTimeout)
	defer cancel()
	username, now, err := whoAmI(ctx, api)
	if err != nil {
		return err
	}
	if r.entry.Time.IsZero() {
		r.entry.Time = now.Add(-time.Since(r.began).Truncate(time.Second))
		r.entry.setUser(username, r.localUser)
	}
	if r.entry.Result != NotFinished {
		r.entry.Finished = now
	}
	err = save(ctx, api, r.notes.addTo(r.entry))
	r.isSaved = r.isSaved || err == nil
	return err
}

func (r *recorder) finish(ctx context.Context, result error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.began.IsZero():
		return
	case result != nil && ctx.Err() != nil:
		r.entry.Result = Interrupted
	case result != nil:
		r.entry.Result = Failed
	case r.notes.noWait:
		r.entry.Result = RolloutStarted
	default:
		r.entry.Result = Succeeded
	}
	ctx = context.WithoutCancel(ctx)
	err := r.save(ctx, r.session.API)
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		err = r.save(ctx, r.session.API) // The command may have restarted or removed the API server that it was using.
	}
	switch {
	case err == nil, apierrors.IsForbidden(err) && apierrors.IsForbidden(result): // The command's own error says enough.
	case r.isSaved:
		r.session.Out.Warn("the result was not recorded in the history: " + failure.FirstLine(err))
	default:
		r.session.Out.Warn("this change was not recorded in the history: " + failure.FirstLine(err))
	}
}
