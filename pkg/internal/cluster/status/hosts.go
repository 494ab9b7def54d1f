package status

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/maintenance"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	loginNextStep = "check that the host is running, and check your SSH settings for it"
	// heartbeatWait is a little more than the kubelet's interval for renewing its Lease.
	heartbeatWait = 12 * time.Second
	probeTimeout  = 5 * time.Second
)

// observedHost is a host of the spec, and what was found at its address.
type observedHost struct {
	state.Host
	node string
	// maintenance is the state of a control plane's service for backups and certificate renewal.
	maintenance *maintenance.Report
	// The rest is set only for an unreachable host whose node is Ready. noHeartbeat is true if the node has just
	// gone down, and reachableInCluster if a control plane can reach it.
	noHeartbeat, reachableInCluster bool
}

// hostsToInspect skips nodes that are down, because a login would only time out.
func (o *observed) hostsToInspect() []clusterfile.Host {
	nodes, up := o.nodesByName(), map[string]bool{}
	for _, entry := range o.record.HostEntries {
		up[entry.Address] = isReady(nodes[entry.Node])
	}
	return lists.Filter(o.record.Spec.Hosts, func(h clusterfile.Host) bool { return h.ControlPlane || up[h.Address] })
}

func (o *observed) observeHosts(ctx context.Context, s *session.Session, hosts []*session.Host) {
	controlPlanes := s.FilterInstalledControlPlanes(session.ControlPlanes(hosts))
	nodes := o.nodesByName()
	o.hosts = make([]observedHost, len(hosts))
	var unreachable []*observedHost
	var probes errgroup.Group
	probes.SetLimit(session.ParallelHosts)
	for i, h := range hosts {
		result := &o.hosts[i]
		*result = observedHost{Host: h.Host, node: o.record.HostEntry(h.Address).Node}
		switch node := nodes[result.node]; {
		case h.IsUnreachable() && isReady(node) && len(controlPlanes) > 0:
			unreachable = append(unreachable, result)
			address := net.JoinHostPort(internalIP(node), strconv.Itoa(cmp.Or(s.SSHSettings(h.Host.Host).Port, 22)))
			probes.Go(func() error {
				result.reachableInCluster = canReach(ctx, controlPlanes[0], address)
				return nil
			})
		case h.ControlPlane && h.Observed.HasEtcdData:
			certs, err := readCertificates(ctx, []*session.Host{h})
			o.certificates = append(o.certificates, certs...)
			o.addCheckFailure("the certificates", err)
			report, err := maintenance.Observe(ctx, h.Conn)
			if o.addCheckFailure("the backups on "+h.Address, err); err == nil {
				result.maintenance = &report
			}
		case h.Observed.KubeletCert != nil:
			o.certificates = append(o.certificates, Certificate{Host: h.Address, File: nodeconfig.KubeletCert, Expires: metav1.NewTime(h.Observed.KubeletCert.NotAfter)})
		}
	}
	_ = probes.Wait()
	o.addCheckFailure("the nodes' heartbeats", awaitHeartbeats(ctx, s, lists.Filter(unreachable, func(h *observedHost) bool { return !h.reachableInCluster })))
}

func canReach(ctx context.Context, from *session.Host, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := from.Conn.Dial(ctx, address)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// awaitHeartbeats distinguishes running nodes from those that have just gone down but are still shown as
// Ready. It waits for each Lease to change, because the times in a Lease come from the node's clock.
func awaitHeartbeats(ctx context.Context, s *session.Session, hosts []*observedHost) error {
	const polls = 4
	var first map[string]string
	for poll := 0; len(hosts) > 0; poll++ {
		var leases coordinationv1.LeaseList
		if err := s.API.List(ctx, &leases, client.InNamespace(corev1.NamespaceNodeLease)); err != nil {
			return err
		}
		versions := map[string]string{}
		for _, lease := range leases.Items {
			versions[lease.Name] = lease.ResourceVersion
		}
		if first == nil {
			first = versions
		}
		for _, h := range hosts {
			h.noHeartbeat = versions[h.node] == first[h.node]
		}
		if hosts = lists.Filter(hosts, func(h *observedHost) bool { return h.noHeartbeat }); len(hosts) == 0 || poll == polls {
			break
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(heartbeatWait / polls):
		}
	}
	return nil
}

// hasMoved reports whether a host is listed by the IP address that its node had before it moved to ip, and is not found there.
func (o *observed) hasMoved(h observedHost, ip netip.Addr) bool {
	if o.record == nil {
		return false
	}
	recorded := o.record.HostEntryByNodeName(h.node)
	return recorded != nil && recorded.HasMovedTo(ip) && (h.Observed.Err != nil || h.Observed.Node() != h.node)
}

// checkHosts finds Ready nodes whose host cannot be found at the address that the spec or the Node gives.
func (o *observed) checkHosts() (findings []Finding) {
	if o.hostsSkipped {
		return []Finding{{
			Code: HostsNotChecked, Severity: Warning, NextStep: "to check them, run yurtadm status with an SSH login",
			Cause: "without SSH, the etcd members, certificates, backups, image store and host addresses were not checked",
		}}
	}
	nodes := o.nodesByName()
	// If no host of a site is reachable, the likely cause is that this machine has no route there.
	sitesReached := map[string]bool{}
	for _, h := range o.hosts {
		if node := nodes[h.node]; node != nil && h.Observed.Err == nil {
			sitesReached[node.Labels[nodeconfig.SiteLabel]] = true
		}
	}
	for _, h := range o.hosts {
		node := nodes[h.node]
		if !isReady(node) {
			continue
		}
		add := func(code Code, cause, next string) *Finding {
			findings = append(findings, newNodeFinding(code, node, time.Time{}, cause, next))
			return &findings[len(findings)-1]
		}
		const update = "set the host's current address in the Clusterfile, and run yurtadm apply"
		ip, _ := netip.ParseAddr(internalIP(node))
		switch {
		case h.noHeartbeat:
			add(NodeNotReady, "it is unreachable, and has stopped renewing its Lease", "check the host's power and network").Severity = transient
		case o.hasMoved(h, ip):
			add(NodeAddressStale, "it has moved to the address "+ip.String()+", but the Clusterfile has "+h.Address+", so yurtadm cannot log in to it",
				"replace "+h.Address+" with "+ip.String()+" in the Clusterfile, and run yurtadm apply")
		case h.IsUnreachable() && !h.reachableInCluster && sitesReached[node.Labels[nodeconfig.SiteLabel]]:
			add(NodeAddressStale, "its kubelet is posting status, but the host is unreachable at "+h.Address, update+"; if the address is right, check sshd")
		case h.Observed.Err != nil && h.ControlPlane: // checkEtcd reports it.
		case h.Observed.Err != nil:
			// Findings with the same groupKey are printed on one line, although their causes differ.
			add(CheckFailed, "cannot log in to check the address and certificate: "+failure.FirstLine(h.Observed.Err), loginNextStep).groupKey = "login"
		case h.Observed.Node() != h.node:
			add(NodeAddressStale, "a different host, "+h.Observed.Facts.Hostname+", is using its address "+h.Address, update)
		case ip.IsValid() && !slices.Contains(h.Observed.Facts.Addresses, ip):
			add(NodeAddressStale, "the host no longer has the node's InternalIP "+ip.String(), update)
		}
	}
	return findings
}
