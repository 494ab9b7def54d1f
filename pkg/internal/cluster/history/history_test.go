package history

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

var serverTime = time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)

// newSession returns a session whose API server authenticates username, and what the session prints.
func newSession(username string, objects ...client.Object) (*session.Session, *bytes.Buffer) {
	api := fake.NewClientBuilder().WithObjects(objects...).WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, api client.WithWatch, object client.Object, options ...client.CreateOption) error {
			review, isReview := object.(*authenticationv1.SelfSubjectReview)
			if !isReview {
				return api.Create(ctx, object, options...)
			}
			review.CreationTimestamp, review.Status.UserInfo.Username = metav1.NewTime(serverTime), username
			return nil
		},
	}).Build()
	var out bytes.Buffer
	return &session.Session{API: &kube.Client{Client: api}, Out: ui.NewProgress(&out, ui.Options{})}, &out
}

func mustRead(t *testing.T, s *session.Session) Entries {
	entries, err := Read(t.Context(), s.API)
	require.NoError(t, err)
	return entries
}

func begin(ctx context.Context) error {
	Begin(ctx)
	return nil
}

func TestAnEntryIsWrittenBeforeTheChangeAndCompletedAfterIt(t *testing.T) {
	for want, work := range map[Result]func(context.Context, context.CancelFunc) error{
		Succeeded:      func(context.Context, context.CancelFunc) error { return nil },
		RolloutStarted: func(ctx context.Context, _ context.CancelFunc) error { NoteNotAwaited(ctx); return ctx.Err() },
		Failed: func(ctx context.Context, _ context.CancelFunc) error {
			NoteNotAwaited(ctx)
			return errors.New("injected")
		},
		Interrupted: func(ctx context.Context, cancel context.CancelFunc) error { cancel(); return ctx.Err() },
	} {
		s, out := newSession("system:serviceaccount:yurtadm-users:alice")
		change := Change{Time: serverTime, User: "alice", Username: "system:serviceaccount:yurtadm-users:alice", Command: "yurtadm upgrade", Result: NotFinished}
		ctx, cancel := context.WithCancel(t.Context())
		err := Record(ctx, s, "yurtadm upgrade", func(ctx context.Context) error {
			NotePools(ctx, "two", "", "one")
			require.Empty(t, mustRead(t, s))
			Begin(ctx)
			require.Equal(t, change, mustRead(t, s)[0].Change)
			return work(ctx, cancel)
		})
		cancel()
		require.Equal(t, want == Failed || want == Interrupted, err != nil)
		change.Result, change.Finished = want, serverTime
		entries := mustRead(t, s)
		require.Len(t, entries, 1)
		require.Equal(t, change, entries[0].Change)
		require.Equal(t, []string{"one", "two"}, entries[0].Pools)
		require.Empty(t, out.String())
	}
}

func TestWorkThatChangesNothingLeavesNoEntry(t *testing.T) {
	s, _ := newSession("alice")
	require.NoError(t, Record(t.Context(), s, "yurtadm apply", func(ctx context.Context) error {
		NoteRevisions(ctx, map[string][]RevisionID{"one": {"app/till@1"}})
		return begin(WithoutRecording(ctx))
	}))
	require.Empty(t, mustRead(t, s))
}

func TestOnlyTheSharedCredentialGetsTheLocalUser(t *testing.T) {
	for username, want := range map[string]string{"kubernetes-admin": "bob@laptop", "oidc:alice": ""} {
		s, _ := newSession(username)
		ctx, finish := Track(WithCommand(t.Context(), Command{Text: "yurtadm join", LocalUser: "bob@laptop"}), s)
		finish(begin(ctx))
		require.Equal(t, want, mustRead(t, s)[0].Client)
	}
}

func TestACommandThatBeginsWithoutAnAPIServerIsRecordedOnceThereIsOne(t *testing.T) {
	s, out := newSession("kubernetes-admin")
	api := s.API
	s.API = nil
	require.NoError(t, Record(t.Context(), s, "yurtadm certs renew", begin))
	require.Equal(t, "Warning: this change was not recorded in the history: the Kubernetes API is unavailable\n", out.String())

	require.NoError(t, Record(t.Context(), s, "yurtadm init", func(ctx context.Context) error {
		Begin(ctx)
		s.API = api
		update(ctx, func(r *recorder) { r.began = r.began.Add(-time.Minute) })
		return nil
	}))
	require.Equal(t, serverTime.Add(-time.Minute), mustRead(t, s)[0].Time)
}

func TestAnUnreadableHistoryIsKeptAndDoesNotStopACommand(t *testing.T) {
	for version, want := range map[string]string{"yurtadm.io/v9": "use a newer yurtadm", apiVersion: "kubectl delete configmap"} {
		stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name}, Data: map[string]string{versionKey: version}}
		s, out := newSession("alice", stored)
		require.NoError(t, Record(t.Context(), s, "yurtadm pool create one", begin))
		require.Equal(t, 1, strings.Count(out.String(), "Warning: this change was not recorded"), out.String())
		_, err := Read(t.Context(), s.API)
		require.ErrorContains(t, err, want)
	}
}

func TestConcurrentCommandsAreAllRecorded(t *testing.T) {
	s, out := newSession("alice")
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() { assert.NoError(t, Record(t.Context(), s, fmt.Sprint("yurtadm pool create ", i), begin)) })
	}
	wg.Wait()
	require.Len(t, lists.Filter(mustRead(t, s), func(e Entry) bool { return e.Result == Succeeded }), 20, out.String())
}

func TestTheOldestEntriesAreDroppedAtTheLimits(t *testing.T) {
	many := make(Entries, maxEntries+5)
	many[5].ID = "oldest kept"
	data, err := encode(many)
	require.NoError(t, err)
	kept, err := decode(data)
	require.NoError(t, err)
	require.Len(t, kept, maxEntries)
	require.Equal(t, "oldest kept", kept[0].ID)

	t.Log("Pools with the longest names, which do not compress.")
	s, out := newSession("alice")
	for i := range 3 {
		byPool := map[string][]RevisionID{}
		for range maxPools + 7 {
			byPool[strings.ToLower(rand.Text() + rand.Text() + rand.Text())[:63]] = []RevisionID{"app/till@1", "daemon/kube-system/agent@1"}
		}
		require.NoError(t, Record(t.Context(), s, fmt.Sprint(i, strings.Repeat("ü", 5000)), func(ctx context.Context) error {
			NoteRevisions(ctx, byPool)
			return begin(ctx)
		}))
	}
	require.Empty(t, out.String())
	stored, kept, err := read(t.Context(), s.API)
	require.NoError(t, err)
	require.LessOrEqual(t, len(stored.BinaryData[entriesKey]), maxStoredSize)
	require.Len(t, kept, 1)
	require.Regexp(t, `^2ü{510}\.\.\.$`, kept[0].Command)
	require.Equal(t, 7, kept[0].MorePools)
	require.True(t, kept[0].MayAffect("any"))
}

func TestCredentialsAreHidden(t *testing.T) {
	const digest = "@sha256:0123456789abcdef"
	for text, want := range map[string]string{
		"https://bob:p@ss/word@example.com/site.tar":   "https://(hidden)@example.com/site.tar",
		"oci://onlyatoken@example.com/site:2" + digest: "oci://(hidden)@example.com/site:2" + digest,
		"https://example.com/site.tar?signature=abc":   "https://example.com/site.tar?(hidden)",
		"agent=bob:password@example.com/agent:2":       "agent=bob:(hidden)@example.com/agent:2",
		"07401b.f395accd246ae52d":                      "07401b.(hidden)",
		"eyJhbGci.eyJzdWIi.c2ln":                       "(hidden)",
		"example.com:5000/site:2" + digest:             "example.com:5000/site:2" + digest,
		"alice@example.com":                            "alice@example.com",
	} {
		require.Equal(t, "yurtadm "+want+" --all", cleanCommand("yurtadm "+text+" --all"))
		require.Equal(t, want, HideCredentials(want), "hiding twice")
	}
}

func TestARevisionBelongsToTheLastChangeThatGaveItToThePool(t *testing.T) {
	at := func(minute int) time.Time { return serverTime.Add(time.Duration(minute) * time.Minute) }
	gives := func(id RevisionID, pools ...string) []Rollout {
		return []Rollout{{Pools: pools, Revisions: []RevisionID{id}}}
	}
	all := Entries{
		{Change: Change{Command: "init", Image: Image{Name: "v1"}, Time: at(0), Finished: at(2)}, WholeCluster: true, DefaultRevisions: []RevisionID{"till1"}},
		{Change: Change{Command: "upgrade", Image: Image{Name: "v2"}, Time: at(10), Finished: at(12)}, Rollouts: gives("agent2", "one", "two")},
		{Change: Change{Command: "undo", Time: at(20), Finished: at(22)}, Rollouts: gives("agent1", "one")},
		{Change: Change{Command: "apply", Image: Image{Name: "v1"}}, Rollouts: []Rollout{{Pools: []string{"two"}, Revisions: []RevisionID{"agent3"}, Image: Image{Name: "v3"}}}},
	}
	describe := func(pool string, id RevisionID, createdAtMinute int) string {
		if change := all.ChangeOf(pool, id, at(createdAtMinute)); change != nil {
			return change.Command + " " + change.Image.Name
		}
		return ""
	}
	require.Equal(t, "undo v1", describe("one", "agent1", 1))
	require.Equal(t, "init v1", describe("two", "agent1", 1))
	require.Equal(t, "upgrade v2", describe("two", "agent2", 11))
	require.Equal(t, "apply v3", describe("two", "agent3", 30))
	require.Equal(t, "init v1", describe("later", "till1", 40))
	require.Empty(t, describe("three", "agent2", 11), "another pool's upgrade")
	require.Empty(t, describe("one", "edited", 5), "an edit with kubectl")
}
