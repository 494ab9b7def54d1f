package yurtadm

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// The size of the summary. It is fixed, so that the output is the same in a terminal and in a log. With the command and
// the next prompt, it takes 50 lines.
const (
	summaryLines   = 48
	summaryColumns = 120

	maxHealthyRows  = 5
	maxUpdatingRows = 3
)

// printSummary prints the status of a cluster of any size on one screen.
func printSummary(out io.Writer, s *status.Status) error {
	health := s.PoolHealth()
	versions, err := versionLines(s, health)
	if err != nil {
		return err
	}
	top := append(overviewLines(s, health), "")
	bottom := slices.Concat([]string{""}, versions, []string{
		"This is a summary. For details, add --pool NAME, --pool-selector LABELS or --all. -o json has every finding.",
	})
	for _, line := range slices.Concat(top, findingLines(s, summaryLines-len(top)-len(bottom)), bottom) {
		if _, err := fmt.Fprintln(out, ui.Shorten(line, summaryColumns)); err != nil {
			return err
		}
	}
	return nil
}

func overviewLines(s *status.Status, health map[string]status.Health) (lines []string) {
	if s.Image != nil {
		lines = append(lines, fmt.Sprintf("Cluster %s, image %s (%.19s)", s.Name, s.Image.Name, s.Image.Digest))
	}
	poolsIn := map[status.Health]int{}
	for _, h := range health {
		poolsIn[h]++
	}
	var states []string
	for _, h := range status.Healths() {
		if poolsIn[h] == 0 {
			continue
		}
		isFinding := h == status.HealthProblem || h == status.HealthWarning
		states = append(states, fmt.Sprintf("%d %s", poolsIn[h], ifElse(isFinding, "with "+string(h)+"s", string(h))))
	}
	if len(states) > 0 {
		incomplete := slices.ContainsFunc(s.Findings, func(f status.Finding) bool { return f.Code == status.CheckFailed && f.Pool == "" })
		lines = append(lines, ui.Count(len(health), "pool")+": "+strings.Join(states, ", ")+ifElse(incomplete, " (some checks could not run)", ""))
	}
	counts := []string{
		countOf(s.Nodes, "nodes Ready", func(n status.NodeStatus) bool { return n.Ready }),
		countOf(s.ControlPlanes, "API servers ready", func(c status.ControlPlaneStatus) bool { return c.Ready }),
		countOf(s.Etcd, "etcd members healthy", func(m status.EtcdMemberStatus) bool { return m.Healthy }),
	}
	if unknown := lists.Filter(s.Etcd, func(m status.EtcdMemberStatus) bool { return m.Unknown }); len(unknown) > 0 {
		counts = append(counts, fmt.Sprintf("%d unknown", len(unknown)))
	}
	return append(lines, joinPresent(", ", counts...))
}

// countOf returns "2 of 3 nodes Ready", or "" if there are no items.
func countOf[T any](items []T, what string, matches func(T) bool) string {
	return ifElse(len(items) == 0, "", fmt.Sprintf("%d of %d %s", len(lists.Filter(items, matches)), len(items), what))
}

func joinPresent(separator string, parts ...string) string {
	return strings.Join(lists.Filter(parts, func(part string) bool { return part != "" }), separator)
}

// findingLines describes the findings in at most room lines. It merges causes before it omits any.
func findingLines(s *status.Status, room int) []string {
	if text := closingLines(s); text != "" { // such as "Nothing is wrong."
		return []string{strings.TrimSpace(text)}
	}
	var last []string
	if len(s.TransientFindings) == 0 && len(s.Transient) > 0 { // An older control plane sends only these lines.
		last = []string{"Waiting: " + ui.Count(len(s.Transient), "recent change") + ", which --all lists"}
	}
	room -= len(last)

	const minLinesPerGroup, maxLinesOfRest = 3, 3
	var groups []status.CauseGroup
	for limit := room / minLinesPerGroup; ; limit = len(groups) - 1 {
		groups = status.GroupByCause(s.AllFindings(), limit)
		if lines := slices.Concat(lists.Map(groups, causeLines)...); len(lines) <= room {
			return append(lines, last...)
		}
		if len(groups) > limit { // Each code is one group already.
			break
		}
	}
	var lines []string
	for ; len(groups) > 0 && len(lines)+len(causeLines(groups[0])) <= room-maxLinesOfRest; groups = groups[1:] {
		lines = append(lines, causeLines(groups[0])...)
	}
	return slices.Concat(lines, ui.Wrap(describeRest(groups), summaryColumns, room-len(lines), "  "), last)
}

func causeLines(group status.CauseGroup) []string {
	example := group.Findings[0]
	head := severityWords(example.Severity).line + ": " + string(example.Code)
	if group.Causes > 1 {
		head += " with " + ui.Count(group.Causes, "cause")
	}
	if len(group.Nodes) > 0 {
		head += " on " + ui.Count(len(group.Nodes), "node")
	}
	if len(group.Pools) > 0 {
		head += " in " + ui.Count(len(group.Pools), "pool")
	} else if len(group.Findings) > max(len(group.Nodes), 1) {
		head += fmt.Sprintf(", %d times", len(group.Findings))
	}
	if group.Since != "" {
		head += " since " + group.Since
	}
	// The nodes of a single pool say more than its name does.
	names := group.Pools
	if len(names) <= 1 && len(group.Nodes) > 1 {
		names = group.Nodes
	}
	if examples := ui.JoinWithin(names, summaryColumns-len(head)-len(": ")); examples != "" {
		head += ": " + examples
	}

	kind, name := example.Subject()
	cause := joinPresent(": ", joinPresent(" ", kind, name), example.Cause)
	return slices.Concat([]string{head},
		ui.Wrap("  "+ifElse(len(group.Findings) > 1, "Example: ", "Cause: ")+cause, summaryColumns, 2, "    "),
		ui.Wrap("  Next step: "+example.NextStep, summaryColumns, 2, "    "))
}

// wordsOfSeverity name a severity at the start of a line, before a list, and in a count.
type wordsOfSeverity struct{ line, list, noun string }

func severityWords(severity status.Severity) wordsOfSeverity {
	switch severity {
	case status.Problem:
		return wordsOfSeverity{"Problem", "Problems", "problem"}
	case status.Warning:
		return wordsOfSeverity{"Warning", "Warnings", "warning"}
	}
	return wordsOfSeverity{"Waiting", "Waiting", "recent change"}
}

// describeRest counts the groups that have no room, each of which is one code. The totals are first, because the end of the
// text may be cut.
func describeRest(groups []status.CauseGroup) string {
	var totals, details []string
	for _, same := range lists.Partition(groups, func(g status.CauseGroup) status.Severity { return g.Findings[0].Severity }) {
		words, total := severityWords(same[0].Findings[0].Severity), 0
		var codes []string
		for _, group := range same {
			total += len(group.Findings)
			codes = append(codes, fmt.Sprintf("%s (%d)", group.Findings[0].Code, len(group.Findings)))
		}
		totals, details = append(totals, ui.Count(total, "more "+words.noun)), append(details, words.list+": "+strings.Join(codes, ", ")+".")
	}
	return "Not shown: " + strings.Join(totals, ", ") + ". " + strings.Join(details, " ")
}

// versionLines returns a table of the pools without findings, with a row for each state and version.
func versionLines(s *status.Status, health map[string]status.Health) ([]string, error) {
	inState := lists.GroupBy(s.Pools, func(pool status.PoolStatus) status.Health { return health[pool.Name] })
	var updating []status.VersionGroup
	for _, samePhase := range lists.Partition(inState[status.HealthUpdating], status.PoolStatus.UnfinishedPhase) {
		updating = append(updating, s.GroupByVersion(samePhase)...)
	}
	slices.SortStableFunc(updating, func(a, b status.VersionGroup) int { return cmp.Compare(len(b.Pools), len(a.Pools)) })
	rows := slices.Concat([][]string{{"POOLS", "STATE", "VERSION", "SUCH AS"}},
		versionGroupRows(updating, status.HealthUpdating, maxUpdatingRows),
		versionGroupRows(s.GroupByVersion(inState[status.HealthOK]), status.HealthOK, maxHealthyRows))
	if len(rows) == 1 {
		return nil, nil
	}
	var table strings.Builder
	err := ui.Table(&table, rows)
	return strings.Split(table.String(), "\n"), err
}

// versionGroupRows returns at most limit rows. The last one stands for all groups that have none.
func versionGroupRows(groups []status.VersionGroup, health status.Health, limit int) (rows [][]string) {
	const versionWidth, namesWidth = 58, 30
	row := func(pools []status.PoolStatus, phase apps.Phase, version string) []string {
		examples := lists.Map(pools[:min(len(pools), 2)], func(pool status.PoolStatus) string { return pool.Name })
		return []string{strconv.Itoa(len(pools)), cmp.Or(string(phase), string(health)), ui.Shorten(version, versionWidth), ui.Shorten(strings.Join(examples, ", "), namesWidth)}
	}
	for i, group := range groups {
		if rest := groups[i:]; i == limit-1 && len(rest) > 1 {
			pools := slices.Concat(lists.Map(rest, func(g status.VersionGroup) []status.PoolStatus { return g.Pools })...)
			return append(rows, row(pools, "", ui.Count(len(rest), "other version")+ifElse(health == status.HealthUpdating, " or phases", "")))
		}
		rows = append(rows, row(group.Pools, group.Pools[0].UnfinishedPhase(), describeVersion(group, groups)))
	}
	return rows
}

// describeVersion omits the image's registry and path, which leaves room for its tag. It adds the digest if two images have
// the same name.
func describeVersion(group status.VersionGroup, all []status.VersionGroup) string {
	shortName := func(image status.ImageStatus) string { return image.Name[strings.LastIndex(image.Name, "/")+1:] }
	image := shortName(group.Image)
	if slices.ContainsFunc(all, func(g status.VersionGroup) bool {
		return shortName(g.Image) == image && g.Image.Digest != group.Image.Digest
	}) {
		image += fmt.Sprintf(" (%.19s)", group.Image.Digest)
	}
	versions := lists.Map(group.Versions, func(v status.Version) string {
		return ifElse(v.Application, applicationPrefix, "") + joinPresent(" ", v.Name, v.Version)
	})
	return joinPresent(", ", append([]string{image}, versions...)...)
}
