package status

import (
	"context"
	"errors"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
)

// observeHistory ignores a failed request: a user needs no right to read the history to check the cluster.
func (o *observed) observeHistory(ctx context.Context, s *session.Session) {
	_, err := history.Read(ctx, s.API)
	o.unreadableHistory, _ = errors.AsType[*history.UnreadableError](err)
}

func (o *observed) checkHistory() []Finding {
	if o.unreadableHistory == nil {
		return nil
	}
	cause, next, _ := strings.Cut(o.unreadableHistory.Error(), "\n")
	return []Finding{{Code: HistoryUnreadable, Severity: Warning, Object: "ConfigMap " + history.Namespace + "/" + history.Name, Cause: cause, NextStep: next}}
}
