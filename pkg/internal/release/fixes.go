package release

import (
	"encoding/json"
	"slices"
)

// Fix names a fault of safety that only a node's own programs can fix.
type Fix string

// VXLANPeers is in the pod network's daemon, which can be of another release than the node's programs.
const VXLANPeers Fix = "vxlan-peers"

// FixesAnnotation on the pod network's pods names their fixes, with commas between them.
const FixesAnnotation = "apps.yurtadm.io/fixes"

// Fixes returns those that this build has. A name is never changed or used again; docs/security.md explains them.
func Fixes() []Fix {
	return []Fix{"root-only-ports", "yurthub-certificate", VXLANPeers, "trial-checks-api", "store-checks-blobs"}
}

// Report is what a release's yurt-node says of itself. The pod that staged the release shows it as its
// termination message, so it is never that of another release.
type Report struct {
	Format int   `json:"format"`
	Fixes  []Fix `json:"fixes"`
}

// MissingFixes returns this build's fixes that a Report in JSON does not name. Programs that make no report have none.
func MissingFixes(message string) []Fix {
	var report Report
	_ = json.Unmarshal([]byte(message), &report)
	return slices.DeleteFunc(Fixes(), func(fix Fix) bool { return slices.Contains(report.Fixes, fix) })
}
