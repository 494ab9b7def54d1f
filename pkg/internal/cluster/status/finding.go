package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Code identifies the kind of a finding. Users' scripts rely on the values; docs/troubleshooting.md lists them.
type Code string

// The codes of findings.
const (
	APIServerNotReady      Code = "APIServerNotReady"
	ApplyUnfinished        Code = "ApplyUnfinished"
	BackupOverdue          Code = "BackupOverdue"
	CertificateExpiring    Code = "CertificateExpiring"
	CheckFailed            Code = "CheckFailed"
	ClaimPending           Code = "ClaimPending"
	ClockSkew              Code = "ClockSkew"
	ContainerCreateFailing Code = "ContainerCreateFailing"
	ControlPlaneTaintDrift Code = "ControlPlaneTaintDrift"
	EtcdMemberUnhealthy    Code = "EtcdMemberUnhealthy"
	EtcdNearQuota          Code = "EtcdNearQuota"
	EtcdNoSpace            Code = "EtcdNoSpace"
	FixMissing             Code = "FixMissing"
	HelmReleaseNotDeployed Code = "HelmReleaseNotDeployed"
	HistoryUnreadable      Code = "HistoryUnreadable"
	HostsNotChecked        Code = "HostsNotChecked"
	HostSettingsFailing    Code = "HostSettingsFailing"
	ImagePullFailing       Code = "ImagePullFailing"
	ImageStoreDamaged      Code = "ImageStoreDamaged"
	KubeletConfigStale     Code = "KubeletConfigStale"
	KubeletCrashing        Code = "KubeletCrashing"
	LANAddressUnusable     Code = "LANAddressUnusable"
	LoadBalancerPending    Code = "LoadBalancerPending"
	LoopbackPortsExposed   Code = "LoopbackPortsExposed"
	HostNetworkConflict    Code = "HostNetworkConflict"
	MaintenanceFailing     Code = "MaintenanceFailing"
	MaintenanceNotRunning  Code = "MaintenanceNotRunning"
	NetworkPolicyFailing   Code = "NetworkPolicyFailing"
	NetworkPolicyIgnored   Code = "NetworkPolicyIgnored"
	MetricsUnavailable     Code = "MetricsUnavailable"
	NodeAddressConflict    Code = "NodeAddressConflict"
	NodeAddressLost        Code = "NodeAddressLost"
	NodeAddressStale       Code = "NodeAddressStale"
	NodeCordoned           Code = "NodeCordoned"
	NodeDead               Code = "NodeDead"
	NodeMissing            Code = "NodeMissing"
	NodeNotReady           Code = "NodeNotReady"
	NodePoolMissing        Code = "NodePoolMissing"
	NodePressure           Code = "NodePressure"
	ObjectMissing          Code = "ObjectMissing"
	PoolRunStalled         Code = "PoolRunStalled"
	RecordMissing          Code = "RecordMissing"
	RemoteAccessFailing    Code = "RemoteAccessFailing"
	Retired                Code = "Retired"
	RolloutStalled         Code = "RolloutStalled"
	ServiceSiteUnknown     Code = "ServiceSiteUnknown"
	SiteGossipFailing      Code = "SiteGossipFailing"
	SiteSharingFailing     Code = "SiteSharingFailing"
	SiteSplit              Code = "SiteSplit"
	StagingFailing         Code = "StagingFailing"
	SystemPodNotRunning    Code = "SystemPodNotRunning"
	VolumeNodeMissing      Code = "VolumeNodeMissing"
	VolumeNotDeleted       Code = "VolumeNotDeleted"
	WorkloadCrashing       Code = "WorkloadCrashing"
	WorkloadUnschedulable  Code = "WorkloadUnschedulable"
)

// Severity distinguishes a current problem from a warning about a future one.
type Severity string

// The severities of findings.
const (
	Problem Severity = "problem"
	Warning Severity = "warning"
	// transient is for a state that becomes a problem if it persists. It is not among the findings of a Status.
	transient Severity = "transient"
)

// Finding is one problem or warning. Pool, Node, Object and Since are empty where they do not apply
// or are unknown.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Pool     string   `json:"pool"`
	Node     string   `json:"node"`
	// Object is a kind and a name, such as "Pod shop/web-0", or a file.
	Object string `json:"object"`
	// Since is in RFC 3339, in UTC.
	Since    string `json:"since"`
	Cause    string `json:"cause"`
	NextStep string `json:"nextStep"`

	// subjectKind and subjectName start the finding's line, as in "node edge-1".
	// They are empty if Cause already names the subject.
	subjectKind, subjectName string
	// groupKey replaces Cause as the key for combining findings on one line, if their causes differ only in details.
	groupKey string
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// newCheckFailedFinding returns the finding for a check that could not be run.
func newCheckFailedFinding(what string, err error) Finding {
	cause, next, _ := strings.Cut(err.Error(), "\n")
	if apierrors.IsForbidden(err) {
		next = "request that RBAC permission, or use an administrator's kubeconfig"
	}
	return Finding{
		Code: CheckFailed, Severity: Problem, Cause: "cannot check " + what + ": " + cause,
		NextStep: cmp.Or(oneLine(next), "run yurtadm status again once that is fixed"),
	}
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// describe formats the findings of one severity as text. Findings with the same cause share a line.
func describe(findings []Finding, severity Severity) []string {
	type key struct {
		code        Code
		noun, cause string
	}
	var order []key
	groups := map[key][]Finding{}
	for _, f := range findings {
		if f.Severity != severity {
			continue
		}
		k := key{f.Code, f.subjectKind, cmp.Or(f.groupKey, f.Cause)}
		if groups[k] == nil {
			order = append(order, k)
		}
		groups[k] = append(groups[k], f)
	}
	lines := []string{}
	for _, k := range order {
		lines = append(lines, describeGroup(groups[k]))
	}
	return lines
}

// describeGroup gives the cause and the next step of the first finding, and the earliest time.
func describeGroup(group []Finding) string {
	first, since := group[0], ""
	names, pools, nodes := sets.New[string](), sets.New[string](), sets.New[string]()
	for _, f := range group {
		names.Insert(f.subjectName)
		pools.Insert(f.Pool)
		if f.subjectKind != "" && f.subjectName != f.Node {
			nodes.Insert(f.Node)
		}
		if f.Since != "" && (since == "" || f.Since < since) {
			since = f.Since
		}
	}
	details := lists.Filter([]string{listOf("node", nodes), listOf("pool", pools)}, func(text string) bool { return text != "" })
	if since != "" {
		details = append(details, "since "+since)
	}
	var where string
	if len(details) > 0 {
		where = " (" + strings.Join(details, "; ") + ")"
	}
	switch {
	case first.subjectKind == "":
		return first.Cause + where + "; " + first.NextStep
	case len(names) == 1:
		return fmt.Sprintf("%s %s%s: %s; %s", first.subjectKind, first.subjectName, where, first.Cause, first.NextStep)
	}
	return fmt.Sprintf("%s, %s%s: %s; %s", ui.Count(len(names), first.subjectKind), ui.JoinTruncated(sets.List(names)), where, first.Cause, first.NextStep)
}

func listOf(noun string, names sets.Set[string]) string {
	switch list := sets.List(names.Delete("")); len(list) {
	case 0:
		return ""
	case 1:
		return noun + " " + list[0]
	default:
		return noun + "s " + ui.JoinTruncated(list)
	}
}
