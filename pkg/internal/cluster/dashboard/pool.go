package dashboard

import (
	"net/http"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
)

type poolPage struct {
	*snapshot
	Pool     tile
	Problems []problem
	Rollout  rollout
	Nodes    excerpt[nodeRow]
	Pods     excerpt[podRow]
}

func (poolPage) template() string { return "pool" }

func unknownPool(name string) page {
	return messagePage{"Pool not found", "The cluster has no pool named " + name + "."}
}

func newPoolPage(r *http.Request, s *snapshot) page {
	t := s.findTile(r.PathValue("name"))
	if t == nil {
		return unknownPool(r.PathValue("name"))
	}
	return poolPage{
		snapshot: s, Pool: *t, Rollout: s.rolloutOfPool(*t), Problems: s.problems(func(f status.Finding) bool { return f.Pool == t.Name }),
		Nodes: nodeRows(s.nodesIn[t.Name], maxRows), Pods: s.podRows(s.nodesIn[t.Name]),
	}
}
