package status

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// CauseGroup is findings of one severity and code that have the same cause, or similar causes.
type CauseGroup struct {
	// Findings is not empty. The first has the most frequent cause, so it is the example to show.
	Findings []Finding
	// Causes is more than 1 if different causes were merged to stay within a limit.
	Causes int
	// Pools and Nodes are the sorted names of those that are affected.
	Pools, Nodes []string
	// Since is the earliest time of a finding, or empty.
	Since string
}

// GroupByCause groups findings whose causes differ only in names and numbers. While there are more groups than limit,
// it merges those of the code that has the most, so that a code with many causes does not hide the other codes. It never
// merges different codes or severities, so the result can exceed the limit.
//
// Codes keep their order, and the largest group of a code is first. Only the fields in the JSON are read, so the result
// is the same for a Status from the management API.
func GroupByCause(findings []Finding, limit int) []CauseGroup {
	var (
		// Each code has its possible groupings, from the finest to a single group.
		codes [][][]CauseGroup
		total int
	)
	for _, sameCode := range lists.Partition(findings, func(f Finding) string { return string(f.Severity) + " " + string(f.Code) }) {
		causes := lists.Partition(sameCode, func(f Finding) string { return f.causeKey(f.Cause) })
		slices.SortStableFunc(causes, func(a, b []Finding) int { return cmp.Compare(len(b), len(a)) })
		byCause := lists.Map(causes, func(cause []Finding) CauseGroup { return newCauseGroup([][]Finding{cause}) })
		byReason := lists.Map(lists.Partition(causes, func(cause []Finding) string {
			reason, _, _ := strings.Cut(cause[0].Cause, ": ") // See withDetail.
			return cause[0].causeKey(reason)
		}), newCauseGroup)
		slices.SortStableFunc(byReason, func(a, b CauseGroup) int { return cmp.Compare(len(b.Findings), len(a.Findings)) })
		codes, total = append(codes, [][]CauseGroup{byCause, byReason, {newCauseGroup(causes)}}), total+len(byCause)
	}
	for total > max(limit, len(codes)) {
		most := 0
		for i := range codes {
			if len(codes[i][0]) >= len(codes[most][0]) {
				most = i
			}
		}
		total -= len(codes[most][0]) - len(codes[most][1])
		codes[most] = codes[most][1:]
	}
	var groups []CauseGroup
	for _, groupings := range codes {
		groups = append(groups, groupings[0]...)
	}
	return groups
}

func newCauseGroup(causes [][]Finding) CauseGroup {
	group := CauseGroup{Findings: slices.Concat(causes...), Causes: len(causes)}
	pools, nodes := sets.New[string](), sets.New[string]()
	for _, f := range group.Findings {
		pools.Insert(f.Pool)
		nodes.Insert(f.Node)
		if f.Since != "" && (group.Since == "" || f.Since < group.Since) {
			group.Since = f.Since
		}
	}
	group.Pools, group.Nodes = sets.List(pools.Delete("")), sets.List(nodes.Delete(""))
	return group
}

// generatedSuffix matches what controllers append to the name of a workload to name its pods.
var generatedSuffix = regexp.MustCompile(`(-[0-9a-f]{8,10}|-[bcdfghjklmnpqrstvwxz2456789]{5,10}|-\d+)+$`)

// causeKey removes from the text of a cause what differs between pools with the same fault. The key of a pod's finding
// also has its workload.
func (f Finding) causeKey(text string) string {
	words := strings.Fields(text)
	// With these codes, the numbers before the first colon are the version that has failed.
	keepNumbers := f.Code == RolloutStalled || f.Code == ImagePullFailing
	for i, word := range words {
		name := strings.Trim(word, `,.:;()"`)
		if name == f.Pool || name == f.Node || !keepNumbers && strings.ContainsAny(word, "0123456789") {
			words[i] = "*"
		}
		keepNumbers = keepNumbers && !strings.HasSuffix(word, ":")
	}
	if kind, key := f.Subject(); kind == "pod" {
		namespace, name, _ := strings.Cut(key, "/")
		// A per-pool application has the namespace APPLICATION-POOL, and a static pod the name NAME-NODE.
		words = append(words, strings.TrimSuffix(namespace, "-"+f.Pool), generatedSuffix.ReplaceAllString(strings.TrimSuffix(name, "-"+f.Node), ""))
	}
	return strings.Join(words, " ")
}

// Subject returns what a finding is about, such as "node" and "edge-1", from the fields in its JSON. Both are empty if
// Cause names the subject, or there is none.
func (f Finding) Subject() (kind, name string) {
	switch objectKind, key, _ := strings.Cut(f.Object, " "); {
	case objectKind == "Pod":
		return "pod", key
	case objectKind == "PersistentVolumeClaim":
		return "claim", key
	case objectKind == "PersistentVolume":
		return "volume", key
	case objectKind == "Service":
		return "Service", key
	case f.Node != "":
		return "node", f.Node
	case f.Object != "" && f.Code != RolloutStalled:
		return "object", f.Object
	}
	return "", ""
}
