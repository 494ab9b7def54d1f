package release

import (
	"encoding/json"
	"slices"
)

// Fix identifies a safety fix that a node gets only by upgrading its own programs.
type Fix string

// FixVXLANOnlyFromPeers accepts VXLAN packets only from the nodes of the same site. It is in the pod network's daemon,
// which can be from a different cluster image than the node's programs.
const FixVXLANOnlyFromPeers Fix = "vxlan-peers"

// FixesAnnotation on the pod network's pods lists their fixes, separated by commas.
const FixesAnnotation = "apps.yurtadm.io/fixes"

// Fixes returns the fixes in this build. A name is never changed or reused; docs/security.md explains them.
func Fixes() []Fix {
	return []Fix{
		"root-only-ports", "yurthub-certificate", FixVXLANOnlyFromPeers, "trial-checks-api", "store-checks-blobs", "keeps-time", "renews-expired-certificate",
		"network-policy", "site-services",
	}
}

// FixReport lists the fixes in a release's yurt-node. It is the termination message of the pod that downloaded the
// release, so it always belongs to that release.
type FixReport struct {
	Format int   `json:"format"`
	Fixes  []Fix `json:"fixes"`
}

// MissingFixes returns this build's fixes that a FixReport in JSON does not list. Programs that write no report have no fixes.
func MissingFixes(message string) []Fix {
	var report FixReport
	_ = json.Unmarshal([]byte(message), &report)
	return slices.DeleteFunc(Fixes(), func(fix Fix) bool { return slices.Contains(report.Fixes, fix) })
}
