package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

const (
	// maxLabelValues leaves labels that are different in each pool out of the suggested filters.
	maxLabelValues = 8
	maxLabelLinks  = 24
	maxNodeLinks   = 24
)

// filter selects pools. It is the query of the page's address.
type filter struct {
	Search, Labels string
	Health         status.Health
}

// URL returns the address of the fleetPage with this filter.
func (f filter) URL() string {
	query := url.Values{"q": {f.Search}, "labels": {f.Labels}, "health": {string(f.Health)}}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return (&url.URL{Path: "/", RawQuery: query.Encode()}).String()
}

// IsSet reports whether any pool may be hidden.
func (f filter) IsSet() bool { return f != filter{} }

// filterLink is a link that turns one condition of the filter on or off.
type filterLink struct {
	Text     string
	Count    int
	Selected bool
	Filter   filter
}

// tileGroup is the pools under one heading. The page shows each pool as a tile: a small box with its name and health.
type tileGroup struct {
	Title string
	// Compact tiles have only the pool's name, because the title says the rest.
	Compact bool
	Tiles   []poolSummary
}

// fleetPage is the start page, an overview of all pools.
type fleetPage struct {
	*snapshot
	Filter      filter
	FilterError error
	ReadyNodes  int
	Approvals   int
	Healths     []filterLink
	Labels      []filterLink
	Problems    []problem
	Groups      []tileGroup
	// Nodes are those that the search finds, or else those that are in no pool.
	Nodes truncatedList[nodeRow]
}

func (fleetPage) template() string { return "fleet" }

func newFleetPage(r *http.Request, s *snapshot) page {
	f := filter{r.FormValue("q"), r.FormValue("labels"), status.Health(r.FormValue("health"))}
	p := fleetPage{
		snapshot: s, Filter: f, Labels: labelFilterLinks(s.summaries, f),
		ReadyNodes: len(lists.Filter(s.Status.Nodes, func(node status.NodeStatus) bool { return node.Ready })),
		Approvals: len(lists.Filter(s.summaries, func(t poolSummary) bool {
			return slices.ContainsFunc(t.Daemons, func(d status.DaemonStatus) bool { return d.Phase == apps.PhaseWaitingForApproval })
		})),
	}
	selector, err := labels.Parse(f.Labels)
	if err != nil {
		selector, p.FilterError = labels.Nothing(), err
	}
	search := strings.ToLower(strings.TrimSpace(f.Search))
	found := lists.Filter(s.summaries, func(t poolSummary) bool { return selector.Matches(t.Labels) && s.matches(t, search) })
	byHealth := lists.GroupBy(found, func(t poolSummary) status.Health { return t.Health })
	for _, health := range status.Healths() {
		c := filterLink{Text: string(health), Count: len(byHealth[health]), Selected: health == f.Health, Filter: filter{f.Search, f.Labels, health}}
		if c.Selected {
			c.Filter.Health, found = "", byHealth[health]
		}
		p.Healths = append(p.Healths, c)
	}
	shown := sets.New(lists.Map(found, func(t poolSummary) string { return t.Name })...)
	p.Problems = s.problems(func(finding status.Finding) bool { return !f.IsSet() || finding.Pool == "" || shown.Has(finding.Pool) })
	p.Groups = groupTiles(found)

	nodes := s.nodesIn[""]
	if f.IsSet() {
		nodes = nil
	}
	for i := range s.objects.Nodes {
		if node := &s.objects.Nodes[i]; search != "" && strings.Contains(node.Name, search) {
			nodes = append(nodes, node)
		}
	}
	p.Nodes = nodeRows(nodes, maxNodeLinks)
	return p
}

// matches looks for a text in lower case in a pool's name, version, labels and nodes.
func (s *snapshot) matches(t poolSummary, search string) bool {
	return strings.Contains(t.Name, search) || strings.Contains(strings.ToLower(t.Version+"\n"+t.Labels.String()), search) ||
		slices.ContainsFunc(s.nodesIn[t.Name], func(node *corev1.Node) bool { return strings.Contains(node.Name, search) })
}

// groupTiles puts the pools with faults first, then those that are updating, and then the others by version.
func groupTiles(tiles []poolSummary) (groups []tileGroup) {
	byHealth := lists.GroupBy(tiles, func(t poolSummary) status.Health { return t.Health })
	queued := func(t poolSummary) bool { return t.UnfinishedPhase() == apps.PhaseWaitingForPoolWave }
	groups = []tileGroup{
		{Title: "Needs attention", Tiles: slices.Concat(byHealth[status.HealthProblem], byHealth[status.HealthWarning], byHealth[status.HealthWaiting])},
		{Title: "Updating", Tiles: lists.Filter(byHealth[status.HealthUpdating], func(t poolSummary) bool { return !queued(t) })},
		{Title: "Waiting for their wave", Compact: true, Tiles: lists.Filter(byHealth[status.HealthUpdating], queued)},
	}
	byVersion := lists.Partition(byHealth[status.HealthOK], func(t poolSummary) string { return t.Version })
	// A few canaries would be out of sight below thousands of tiles.
	slices.SortStableFunc(byVersion, func(a, b []poolSummary) int { return cmp.Compare(len(a), len(b)) })
	for _, same := range byVersion {
		groups = append(groups, tileGroup{Title: "Healthy on " + same[0].Version, Compact: true, Tiles: same})
	}
	return lists.Filter(groups, func(g tileGroup) bool { return len(g.Tiles) > 0 })
}

func labelFilterLinks(tiles []poolSummary, f filter) (links []filterLink) {
	counts := map[string]map[string]int{}
	for _, t := range tiles {
		for key, value := range t.Labels {
			if counts[key] == nil {
				counts[key] = map[string]int{}
			}
			counts[key][value]++
		}
	}
	terms := strings.FieldsFunc(f.Labels, func(r rune) bool { return r == ',' })
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		for _, value := range slices.Sorted(maps.Keys(counts[key])) {
			if len(counts[key]) > maxLabelValues || counts[key][value] == len(tiles) {
				continue
			}
			c := filterLink{Text: key + "=" + value, Count: counts[key][value], Filter: f}
			next := lists.Filter(terms, func(term string) bool { return !strings.HasPrefix(term, key+"=") })
			if c.Selected = slices.Contains(terms, c.Text); !c.Selected {
				next = append(next, c.Text)
			}
			c.Filter.Labels = strings.Join(next, ",")
			links = append(links, c)
		}
	}
	return truncate(links, maxLabelLinks).Items
}
