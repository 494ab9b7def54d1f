package etcd

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"
)

func requireResult(t *testing.T, want string, err error, about string) {
	t.Helper()
	if want == "" {
		require.NoError(t, err, about)
	} else {
		require.ErrorContains(t, err, want, about)
	}
}

// health parses one letter for each of cp1, cp2 and so on: Up, Down, or a healthy Learner.
func health(states string) (h Health) {
	for i, state := range states {
		id := uint64(i + 1)
		h.Members = append(h.Members, Member{ID: id, Name: fmt.Sprintf("cp%d", id), Learner: state == 'L'})
		if state != 'D' {
			h.HealthyIDs = append(h.HealthyIDs, id)
		}
	}
	return h
}

func TestMembershipChangeMustKeepQuorum(t *testing.T) {
	const lost = "etcd has no quorum"
	for _, c := range []struct{ states, add, removeFirst, stopFirst string }{
		{"", "no etcd member", "no etcd member", "no etcd member"},
		{"U", "", "cp1 is etcd's only member", ""},
		{"UL", "", "only member", ""},
		{"LU", "", "", ""},
		{"UU", "", "", ""},
		{"DU", lost, "1 of 2 members healthy, and 2/2+1 = 2 needed\nrecover cp1", lost},
		{"UUU", "", "", ""},
		{"DUU", "2 of 4 members healthy, and 4/2+1 = 3 needed\nfirst recover or remove cp1", "", ""},
		{"UUD", "remove cp3", "without cp1: 1 of 2 members healthy, and 2/2+1 = 2 needed", "while cp1 restarts: 1 of 3"},
		{"DDUL", lost, lost, lost},
		{"UUUD", "", "", "2 of 4"},
		{"UUUUD", "", "", ""},
		{"UUUDD", "3 of 6", "2 of 4", "cp4, cp5"},
	} {
		h := health(c.states)
		requireResult(t, c.add, h.CheckAdd(), "add to "+c.states)
		requireResult(t, c.removeFirst, h.CheckRemove(1), "remove from "+c.states)
		requireResult(t, c.stopFirst, h.CheckStop(1), "stop in "+c.states)
	}
}

func TestHealthUsesLeadersMemberListAndExcludesLeaderlessMember(t *testing.T) {
	stale, current := health("UU").Members, health("UUU").Members
	got := HealthOf(nil, &MemberStatus{MemberID: 1, Members: stale}, &MemberStatus{MemberID: 2, LeaderID: 2, Members: current}, &MemberStatus{MemberID: 3, LeaderID: 2, Problem: "NOSPACE"})
	require.Equal(t, Health{Members: current, HealthyIDs: []uint64{2}}, got)
}

func TestCheckUpgradeFollowsEtcdRules(t *testing.T) {
	for _, c := range [][3]string{
		{"3.6.17", "3.6.17-0", ""},
		{"3.6.4", "v3.6.17", ""},
		{"3.6.11", "3.7.4-0", ""},
		{"3.5.26", "3.6.0", ""},
		{"3.7.0", "3.8.0", ""},
		{"3.6.10", "3.7.4", "3.6.11 or a later patch"},
		{"3.5.25", "3.6.17", "3.5.26 or a later patch"},
		{"3.5.30", "3.7.4", "an image with etcd 3.6"},
		{"3.7.4", "4.0.0", "one minor version at a time"},
		{"3.7.4", "3.6.17", "cannot be downgraded"},
		{"3.6.17", "3.6.16", "cannot be downgraded"},
		{"3.6.17", "latest", "the new etcd's version"},
	} {
		requireResult(t, c[2], CheckUpgrade(c[0], c[1]), c[0]+" to "+c[1])
	}
}

func TestSnapshotMustMatchItsChecksum(t *testing.T) {
	database := bytes.Repeat([]byte("page"), 100)
	sum := sha256.Sum256(database)
	whole := slices.Concat(database, sum[:])
	var got bytes.Buffer
	require.NoError(t, copyAndVerify(&got, iotest.OneByteReader(bytes.NewReader(whole))))
	require.Equal(t, whole, got.Bytes())
	for _, bad := range [][]byte{nil, database, whole[1:], whole[:len(whole)-1]} {
		require.ErrorContains(t, copyAndVerify(io.Discard, bytes.NewReader(bad)), "checksum")
	}
}

func TestLaterRestoreGetsHigherRevision(t *testing.T) {
	const firstSnapshotAge, secondSnapshotAge = -time.Hour, time.Minute
	first, second := NewRestore(nil, firstSnapshotAge), NewRestore(nil, secondSnapshotAge)
	require.Positive(t, first.revisionBump)
	require.Greater(t, second.revisionBump, first.revisionBump+1_000_000)
	require.NotEqual(t, first.token, second.token)
}

func TestPeerURLMustNotBeInUse(t *testing.T) {
	members := []Member{{ID: 1, Name: "cp1", PeerURLs: []string{"a"}}, {ID: 2, Name: "cp2", PeerURLs: []string{"b"}}}
	for _, c := range []struct {
		member  Member
		peerURL string
		needed  bool
		wantErr string
	}{
		{members[0], "c", true, ""},
		{members[0], "a", false, ""},
		{members[0], "b", false, "the peer URL of cp2"},
		{Member{ID: 3, Name: "cp3"}, "c", false, "cp3 is no longer a member"},
	} {
		needed, err := needsPeerURL(members, c.member, c.peerURL)
		requireResult(t, c.wantErr, err, c.peerURL)
		require.Equal(t, c.needed, needed, c.peerURL)
	}
}

func TestAlarmOfAnotherMemberIsIgnored(t *testing.T) {
	problem, noSpace := classifyErrors(1, []string{"memberID:2 alarm:CORRUPT ", "memberID:1  alarm:NOSPACE"})
	require.Empty(t, problem)
	require.True(t, noSpace)
	problem, noSpace = classifyErrors(2, []string{"etcdserver: no leader", "memberID:2 alarm:CORRUPT "})
	require.Equal(t, "etcdserver: no leader; it has the alarm CORRUPT", problem)
	require.False(t, noSpace)
}
