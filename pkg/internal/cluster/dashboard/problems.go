package dashboard

import (
	"time"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	maxProblems      = 8
	maxNamesPerCause = 6
)

// problem is the findings with one cause, or with several similar ones, which Causes counts. Its Finding is an example.
type problem struct {
	status.Finding
	// Example is the subject of that finding, such as "node edge-1".
	Example       string
	Count, Causes int
	Began         time.Time
	Pools, Nodes  truncatedList[string]
}

func (s *snapshot) problems(keep func(status.Finding) bool) []problem {
	return lists.Map(status.GroupByCause(lists.Filter(s.Status.AllFindings(), keep), maxProblems), func(group status.CauseGroup) problem {
		p := problem{
			Finding: group.Findings[0], Count: len(group.Findings), Causes: group.Causes,
			Pools: truncate(group.Pools, maxNamesPerCause), Nodes: truncate(group.Nodes, maxNamesPerCause),
		}
		if kind, name := p.Subject(); kind != "" {
			p.Example = kind + " " + name
		}
		p.Began, _ = time.Parse(time.RFC3339, group.Since) // It may be empty.
		return p
	})
}
