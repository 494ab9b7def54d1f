package pools

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
)

// noteRevisionsInHistory tells the history which revisions the updates have given to their pools.
func noteRevisionsInHistory(ctx context.Context, updates []*poolUpdate) {
	// The updates of all pools in a pool class share one classChange, and so one revision.
	byPool, ids := map[string][]history.RevisionID{}, map[*classChange]history.RevisionID{}
	for _, u := range updates {
		switch {
		case u.isApplication() && u.release.changesRevision:
			ids[u.classChange] = history.ApplicationRevision(u.name(), u.release.toRevision)
		case u.isApplication() || !u.replacesPods || u.newTemplate == nil:
			continue
		case ids[u.classChange] == "":
			ids[u.classChange] = history.DaemonRevision(u.daemon.Namespace, u.name(), daemons.TemplateDigest(u.newTemplate))
		}
		byPool[u.pool.Name] = append(byPool[u.pool.Name], ids[u.classChange])
	}
	history.NoteRevisions(ctx, byPool)
}

// addChanges sets the Change of each revision: the user and the command that gave it to its pool. The revisions are
// useful without, so a failure is only a warning.
func (r *Rollouts) addChanges(ctx context.Context, revisions []Revision) {
	entries, err := history.Read(ctx, r.session.API)
	if apierrors.IsForbidden(err) {
		r.session.Out.Warn("the users and commands are not shown: you have no permission to get the ConfigMap " + history.Namespace + "/" + history.Name)
	} else if err != nil {
		r.session.Out.Warn("the users and commands are not shown: " + failure.FirstLine(err))
	}
	type daemonRevision struct{ namespace, daemon, revision string }
	digests := map[daemonRevision]string{} // Thousands of pools share a few templates.
	for i, revision := range revisions {
		id := history.ApplicationRevision(revision.Application, revision.Revision)
		if key := (daemonRevision{revision.Namespace, revision.Daemon, revision.Revision}); revision.template != nil {
			if digests[key] == "" {
				digests[key] = daemons.TemplateDigest(revision.template)
			}
			id = history.DaemonRevision(revision.Namespace, revision.Daemon, digests[key])
		}
		revisions[i].Change = entries.ChangeOf(revision.Pool, id, revision.Created)
	}
}
