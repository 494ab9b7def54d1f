package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/stepid"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// These limits keep the text of a large fleet's plan short enough to read, and to post as a comment.
const (
	maxSeparatePools = 3
	maxLinesOfAKind  = 40
	maxHostRows      = 40
	maxNotes         = 20
	maxLineLength    = 600

	seeJSON = "; apply --dry-run -o json lists all"
)

func (s *Summary) String() string {
	headline := fmt.Sprintf("Plan for cluster %s:", s.Cluster)
	if len(s.Changes) == 0 {
		headline = fmt.Sprintf("There is nothing to do in cluster %s.", s.Cluster)
	}
	lines := []string{strings.TrimSpace((&failure.List{Headline: headline, Problems: s.ByHost()}).Error())}
	for _, note := range s.Notes[:min(len(s.Notes), maxNotes)] {
		lines = append(lines, "Note: "+printable(note))
	}
	if more := len(s.Notes) - maxNotes; more > 0 {
		lines = append(lines, fmt.Sprintf("Note: and %d more%s", more, seeJSON))
	}
	return strings.Join(lines, "\n")
}

// ByHost returns the changes with one entry for each host. It leaves out some of a long plan's, but nothing destructive.
func (s *Summary) ByHost() (rows []failure.Problem) {
	omitted := 0
	for i, ofHost := range lists.Partition(s.Changes, func(c Change) string { return c.Host }) {
		host := ofHost[0].Host
		if host != "" && i >= maxHostRows && !slices.ContainsFunc(ofHost, func(c Change) bool { return c.Destructive }) {
			omitted++
			continue
		}
		if host == "" {
			host = "cluster"
		}
		rows = append(rows, failure.Problem{Where: host, Text: strings.Join(describeChanges(mergePools(ofHost)), "\n")})
	}
	if omitted > 0 {
		rows = append(rows, failure.Problem{Where: "others", Text: "change " + ui.Count(omitted, "more host") + ", and remove none of them" + seeJSON})
	}
	return rows
}

// mergePools replaces the changes that differ only in their pool with one.
func mergePools(changes []Change) (merged []Change) {
	type sameChange struct {
		Change
		after string
		index int
	}
	index := 0
	groups := lists.Partition(changes, func(c Change) (key sameChange) {
		before, after, found := strings.Cut(c.Action, "pool "+c.Pool)
		if index++; c.Pool == "" || !found {
			return sameChange{index: index}
		}
		c.Pool, c.Action = "", before
		return sameChange{Change: c, after: after}
	})
	for _, same := range groups {
		if len(same) > maxSeparatePools {
			first, names := same[0], lists.Map(same, func(c Change) string { return c.Pool })
			first.Action = strings.Replace(first.Action, "pool "+first.Pool, fmt.Sprintf("%d pools (%s)", len(names), ui.JoinTruncated(names)), 1)
			same = []Change{first}
		}
		merged = append(merged, same...)
	}
	return merged
}

func describeChanges(changes []Change) (lines []string) {
	total, seen := map[stepid.ID]int{}, map[stepid.ID]int{}
	changes = lists.Filter(changes, func(c Change) bool {
		if !c.Destructive {
			total[c.ID]++
		}
		return c.Destructive || total[c.ID] <= maxLinesOfAKind
	})
	for _, c := range changes {
		text := printable(c.Action)
		if c.Needs == NeedsSSH {
			text += " (needs SSH)"
		} else if c.Needs != "" {
			text += " (skipped: needs " + c.Needs + ")"
		}
		if lines = append(lines, text); c.Destructive {
			continue
		}
		if seen[c.ID]++; seen[c.ID] == maxLinesOfAKind && total[c.ID] > maxLinesOfAKind {
			lines = append(lines, fmt.Sprintf("and %d more of the kind %s%s", total[c.ID]-maxLinesOfAKind, c.ID, seeJSON))
		}
	}
	return lines
}

// printable shortens a text, and escapes the control characters that a key in a Clusterfile may have.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case b.Len() >= maxLineLength:
			return b.String() + "..."
		case unicode.IsControl(r):
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}
