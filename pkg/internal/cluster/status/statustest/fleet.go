// Package statustest generates the status of a large fleet, for tests of what shows it.
package statustest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
)

// Fault changes one pool, and returns its findings. node is the pool's first node.
type Fault func(r *rand.Rand, pool *status.PoolStatus, node *status.NodeStatus) []status.Finding

// Fleet returns the status of pools named shop-N, with two nodes each. Every 100th has the label ring=canary and a newer
// image. Each fault is applied to a random share of the pools, from 0 to 1.
func Fleet(seed uint64, pools int, share float64, faults ...Fault) *status.Status {
	r := rand.New(rand.NewPCG(seed, 0))
	s := &status.Status{
		APIVersion: "yurtadm.io/v1alpha1", Kind: "ClusterStatus", Name: "shops", Image: image("1"),
		Findings: []status.Finding{}, Transient: []string{},
	}
	for i := range 3 {
		name := fmt.Sprintf("cp%d", i+1)
		s.ControlPlanes = append(s.ControlPlanes, status.ControlPlaneStatus{Node: name, Address: fmt.Sprintf("192.0.2.%d", i+1), Ready: true})
		s.Etcd = append(s.Etcd, status.EtcdMemberStatus{Name: name, Voting: true, Leader: i == 0, Healthy: true, Version: "3.6.5"})
	}
	for i := range pools {
		pool, version := status.PoolStatus{Name: fmt.Sprintf("shop-%04d", i), Labels: labels.Set{"ring": "main"}, Nodes: 2, Ready: 2}, "1"
		if i%100 == 0 {
			pool.Labels["ring"], pool.Image, version = "canary", image("2"), "2"
		}
		for _, name := range []string{"agent", "programs"} {
			pool.Daemons = append(pool.Daemons, status.DaemonStatus{
				Name: name, Namespace: "kube-system", Version: version, Phase: apps.PhaseDone, Running: []status.RunningVersion{{Version: version, Pods: 2, Ready: 2}},
			})
		}
		for n, suffix := range []string{"-a", "-b"} {
			s.Nodes = append(s.Nodes, status.NodeStatus{Name: pool.Name + suffix, Address: fmt.Sprintf("192.168.1.%d", 10+n), Pool: pool.Name, Ready: true, Kubelet: "v1.36.8"})
		}
		for _, fault := range faults {
			if r.Float64() < share {
				s.Findings = append(s.Findings, fault(r, &pool, &s.Nodes[2*i])...)
			}
		}
		s.Pools = append(s.Pools, pool)
	}
	slices.SortStableFunc(s.Findings, func(a, b status.Finding) int { return strings.Compare(string(a.Severity), string(b.Severity)) })
	described := s.OnlyPools(sets.KeySet(s.PoolHealth()))
	s.Problems, s.Warnings = described.Problems, described.Warnings
	return s
}

func image(version string) *status.ImageStatus {
	return &status.ImageStatus{Name: "example.com/shop:v" + version, Digest: "sha256:" + strings.Repeat(version, 64)}
}

func finding(r *rand.Rand, code status.Code, node *status.NodeStatus, cause, next string) []status.Finding {
	since := time.Date(2030, 1, 1, 0, r.IntN(24*60), 0, 0, time.UTC).Format(time.RFC3339)
	return []status.Finding{{Code: code, Severity: status.Problem, Pool: node.Pool, Node: node.Name, Since: since, Cause: cause, NextStep: next}}
}

// Offline takes the node offline.
func Offline(r *rand.Rand, pool *status.PoolStatus, node *status.NodeStatus) []status.Finding {
	pool.Ready, node.Ready, node.Offline = 1, false, true
	return finding(r, status.NodeNotReady, node, "offline", "check the host's power and network, then run journalctl -u kubelet on it")
}

// CrashingApplication crashes a pod of a per-pool application named "till".
func CrashingApplication(r *rand.Rand, pool *status.PoolStatus, node *status.NodeStatus) []status.Finding {
	namespace, pod := "till-"+pool.Name, fmt.Sprintf("till-%08x-x%c7kq", r.Uint32(), "bcdfghjk"[r.IntN(8)])
	found := finding(r, status.WorkloadCrashing, node, fmt.Sprintf("CrashLoopBackOff: container till exited with code 1 (Error), after %d restarts", 2+r.IntN(90)),
		fmt.Sprintf("run kubectl -n %s logs %s -c till", namespace, pod))
	found[0].Object = "Pod " + namespace + "/" + pod
	return found
}

// FailedRollout fails the rollout of a version override.
func FailedRollout(r *rand.Rand, pool *status.PoolStatus, node *status.NodeStatus) []status.Finding {
	pool.Daemons[0].Version, pool.Daemons[0].Phase, pool.Daemons[0].OwnVersion = "3", apps.PhaseFailed, true
	found := finding(r, status.RolloutStalled, node, "the rollout of agent 3 is Failed: "+node.Name+": CrashLoopBackOff", "run yurtadm rollout status --pool "+pool.Name)
	found[0].Node, found[0].Object = "", "UnitedDaemonSet kube-system/agent"
	return found
}

// MissingFix is a warning whose cause names the pool.
func MissingFix(r *rand.Rand, pool *status.PoolStatus, node *status.NodeStatus) []status.Finding {
	found := finding(r, status.FixMissing, node, "running programs without the safety fixes renews-expired-certificate, because pool "+pool.Name+" is pinned",
		"run yurtadm upgrade --pool "+pool.Name+" with an image from this yurtadm version")
	found[0].Severity, found[0].Since = status.Warning, ""
	return found
}

// AwaitingApproval starts a rollout, which is no finding.
func AwaitingApproval(_ *rand.Rand, pool *status.PoolStatus, _ *status.NodeStatus) []status.Finding {
	pool.Image, pool.Daemons[1].Version, pool.Daemons[1].Phase = image("2"), "2", apps.PhaseWaitingForApproval
	return nil
}

// OwnVersion gives the pool a version override that few other pools have, which is no finding.
func OwnVersion(r *rand.Rand, pool *status.PoolStatus, _ *status.NodeStatus) []status.Finding {
	version := fmt.Sprintf("1.%d", r.IntN(500))
	pool.Daemons[0].Version, pool.Daemons[0].Running[0].Version, pool.Daemons[0].OwnVersion = version, version, true
	return nil
}

// UniqueCause returns one of many codes, with a long cause that no other node has.
func UniqueCause(r *rand.Rand, _ *status.PoolStatus, node *status.NodeStatus) []status.Finding {
	codes := []status.Code{
		status.CertificateExpiring, status.CheckFailed, status.ClaimPending, status.ClockSkew, status.ContainerCreateFailing, status.HostNetworkConflict,
		status.HostSettingsFailing, status.ImagePullFailing, status.KubeletConfigStale, status.KubeletCrashing, status.LoopbackPortsExposed,
		status.NetworkPolicyFailing, status.NodeAddressConflict, status.NodeAddressLost, status.NodeAddressStale, status.NodeCordoned, status.NodeMissing,
		status.NodeNotReady, status.NodePressure, status.SiteGossipFailing, status.SystemPodNotRunning, status.WorkloadUnschedulable,
	}
	text := func() string {
		words := strings.Fields("cannot read write the file disk link route of in because timeout refused")
		picked := make([]string, 8+r.IntN(50))
		for i := range picked {
			picked[i] = words[r.IntN(len(words))]
		}
		return strings.Join(picked, " ")
	}
	found := finding(r, codes[r.IntN(len(codes))], node, text(), text())
	if r.IntN(4) == 0 {
		found[0].Severity = status.Warning
	}
	return found
}
