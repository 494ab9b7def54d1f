package dashboard

import (
	"net/http"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
)

type poolPage struct {
	*snapshot
	Pool     poolSummary
	Problems []problem
	Rollout  rollout
	Nodes    truncatedList[nodeRow]
	Pods     truncatedList[podRow]
}

func (poolPage) template() string { return "pool" }

func unknownPool(name string) page {
	return messagePage{"Pool not found", "The cluster has no pool named " + name + "."}
}

func newPoolPage(r *http.Request, s *snapshot) page {
	t := s.findPool(r.PathValue("name"))
	if t == nil {
		return unknownPool(r.PathValue("name"))
	}
	return poolPage{
		snapshot: s, Pool: *t, Rollout: s.rolloutOfPool(*t), Problems: s.problems(func(f status.Finding) bool { return f.Pool == t.Name }),
		Nodes: nodeRows(s.nodesIn[t.Name], maxRows), Pods: s.podRows(s.nodesIn[t.Name]),
	}
}
