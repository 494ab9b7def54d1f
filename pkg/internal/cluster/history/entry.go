// Package history records in the cluster who changed it, when, and with which command, and reads those entries.
package history

import (
	"slices"
	"strings"
	"time"
)

// Result is how a command ended. It has no error text, because an error may quote a chart's values or a variable.
type Result string

// The results.
const (
	// NotFinished means that the command is still running, or was killed.
	NotFinished Result = "NotFinished"
	Succeeded   Result = "Succeeded"
	// RolloutStarted means that the command did not wait for its rollouts.
	RolloutStarted Result = "RolloutStarted"
	Failed         Result = "Failed"
	Interrupted    Result = "Interrupted"
)

// Text returns the result as a table shows it.
func (r Result) Text() string {
	switch r {
	case NotFinished:
		return "not finished"
	case RolloutStarted:
		return "rollout started"
	}
	return strings.ToLower(string(r))
}

// Image identifies a cluster image.
type Image struct {
	Name   string `json:"name"`
	Digest string `json:"digest"`
}

// Change is one run of a command that changed the cluster.
type Change struct {
	Time     time.Time `json:"time"`
	Finished time.Time `json:"finished,omitzero"`
	// User is Username, or for a user of yurtadm user add, that user's name.
	User string `json:"user"`
	// Username is who the API server authenticated.
	Username string `json:"username"`
	// Client is USER@HOST on the machine that ran the command, if it used the shared admin credential. Nothing verifies it.
	Client  string `json:"client,omitempty"`
	Command string `json:"command"`
	// Image is the cluster image that the command installed, if any.
	Image  Image  `json:"image,omitzero"`
	Result Result `json:"result"`
}

// Entry is a Change, and what it applies to.
type Entry struct {
	ID string `json:"id"`
	Change
	// WholeCluster is set for a command that may affect every pool, such as apply.
	WholeCluster bool `json:"wholeCluster,omitempty"`
	// Pools are sorted. MorePools counts those that were left out, because there are more than maxPools.
	Pools     []string `json:"pools,omitempty"`
	MorePools int      `json:"morePools,omitempty"`
	// Rollouts are the revisions that the command gave to pools.
	Rollouts []Rollout `json:"rollouts,omitempty"`
	// DefaultRevisions are those that the command set for the pools that have none of their own, even for later pools.
	DefaultRevisions []RevisionID `json:"defaultRevisions,omitempty"`
}

// Rollout is a set of pools that got the same revisions.
type Rollout struct {
	// Pools are sorted.
	Pools     []string     `json:"pools"`
	Revisions []RevisionID `json:"revisions"`
	// Image is set if the pools are pinned to another image than the entry's.
	Image Image `json:"image,omitzero"`
}

// RevisionID identifies one revision of one daemon or application.
type RevisionID string

// DaemonRevision identifies a daemon's revision by its template's digest. Only the controller knows a new revision's name.
func DaemonRevision(namespace, name, templateDigest string) RevisionID {
	return RevisionID("daemon/" + namespace + "/" + name + "@" + templateDigest)
}

// ApplicationRevision identifies the revision of a per-pool application.
func ApplicationRevision(name, revision string) RevisionID {
	return RevisionID("app/" + name + "@" + revision)
}

// MayAffect reports whether the command named a pool, or may have changed it.
func (e Entry) MayAffect(pool string) bool {
	return e.WholeCluster || e.MorePools > 0 || containsSorted(e.Pools, pool)
}

func containsSorted(names []string, name string) bool {
	_, found := slices.BinarySearch(names, name)
	return found
}

// Entries are a cluster's history, oldest first.
type Entries []Entry

// AnyNamesPool reports whether any entry names a pool.
func (all Entries) AnyNamesPool(pool string) bool {
	return slices.ContainsFunc(all, func(e Entry) bool { return containsSorted(e.Pools, pool) })
}

// ChangeOf returns the last change that gave a revision to a pool, or nil if none is recorded. created is when the
// revision was created. A rollback names no image, so it gets that of the change that first brought the revision.
func (all Entries) ChangeOf(pool string, id RevisionID, created time.Time) *Change {
	var last *Change
	if origin := all.originOf(id, created); origin != nil {
		last = new(origin.Change)
	}
	for _, e := range all {
		for _, rollout := range e.Rollouts {
			if !slices.Contains(rollout.Revisions, id) || !containsSorted(rollout.Pools, pool) {
				continue
			}
			change := e.Change
			if rollout.Image != (Image{}) {
				change.Image = rollout.Image
			} else if change.Image == (Image{}) && last != nil {
				change.Image = last.Image
			}
			last = &change
		}
	}
	return last
}

// originOf returns the change of the whole cluster that brought a revision, which a pool can get without a command of its own.
func (all Entries) originOf(id RevisionID, created time.Time) *Entry {
	// The API server's times are cut to seconds, and the controller stores a revision a moment after the command's write.
	const slack = 2 * time.Second
	for i, e := range slices.Backward(all) {
		if slices.Contains(e.DefaultRevisions, id) {
			return &all[i]
		}
	}
	for i, e := range all {
		if e.WholeCluster && !created.Before(e.Time) && created.Before(e.Finished.Add(slack)) {
			return &all[i]
		}
	}
	return nil
}
