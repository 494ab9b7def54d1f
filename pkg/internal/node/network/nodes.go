package network

import (
	"context"
	"maps"
	"net/netip"
	"net/url"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const nodesPath = "/api/v1/nodes"

// Node holds the fields of a Kubernetes Node that the pod network needs.
type Node struct {
	Address netip.Addr   `json:"address"`
	PodCIDR netip.Prefix `json:"podCIDR"`
	// Pool selects the configured MTU. MTU is the one in the Node's annotation, or 0.
	Pool string `json:"pool,omitempty"`
	MTU  int    `json:"mtu,omitempty"`
	// Site changes with the Node's label, which tells yurt-node to watch another site's Services.
	Site string `json:"site,omitempty"`
	// PolicyRulesConfigMap names the ConfigMap with the NetworkPolicy rules of its site, if there are any.
	PolicyRulesConfigMap string `json:"policyRules,omitempty"`
	// RateLimit changes with the Node's label, which tells yurt-node to read its download settings again.
	RateLimit string `json:"rateLimit,omitempty"`
}

func (n Node) isComplete() bool { return n.Address.IsValid() && n.PodCIDR.IsValid() }

// Nodes holds nodes by name.
type Nodes map[string]Node

type nodeObject struct {
	watch.Meta
	Spec struct {
		PodCIDRs []string `json:"podCIDRs"`
	} `json:"spec"`
	Status struct {
		Addresses []struct {
			Type    string `json:"type"`
			Address string `json:"address"`
		} `json:"addresses"`
	} `json:"status"`
}

func (o nodeObject) node() Node {
	node := Node{Pool: o.Metadata.Labels[nodeconfig.PoolLabel], MTU: parseMTU(o.Metadata.Annotations[nodeconfig.PodMTUAnnotation])}
	node.Site, node.PolicyRulesConfigMap = o.Metadata.Labels[nodeconfig.SiteLabel], o.Metadata.Annotations[nodeconfig.PolicyAnnotation]
	node.RateLimit = o.Metadata.Labels[nodeconfig.RateLimitLabel]
	for _, text := range o.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			node.PodCIDR = prefix.Masked()
		}
	}
	for _, address := range o.Status.Addresses {
		if addr, err := netip.ParseAddr(address.Address); err == nil && addr.Is4() && address.Type == "InternalIP" {
			node.Address = addr
			break
		}
	}
	return node
}

func (o nodeObject) siteSelector() string {
	if site, labelled := o.Metadata.Labels[nodeconfig.SiteLabel]; labelled {
		return nodeconfig.SiteLabel + "=" + site
	}
	return "!" + nodeconfig.SiteLabel
}

// WatchSiteNodes sends the nodes of self's site that have an IPv4 address and podCIDR to latest, at the
// start and after each change, until ctx is done. The channel must have a buffer of one. A value that
// was not received yet is replaced.
func WatchSiteNodes(ctx context.Context, api watch.Client, self string, latest chan Nodes) {
	api.RunWithBackoff(ctx, "the node "+self, func() error {
		own, err := watch.Get[nodeObject](ctx, api, nodesPath+"/"+url.PathEscape(self))
		if err != nil {
			return err
		}
		// A node that changes its site no longer matches the selector, so one watch is enough.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		watch.Collection[nodeObject, Node]{
			Client:    api,
			Path:      nodesPath,
			Selector:  url.Values{"labelSelector": {own.siteSelector()}},
			Transform: nodeObject.node,
			OnChange: func(site map[string]Node) {
				if _, member := site[self]; !member {
					cancel()
					return
				}
				nodes := maps.Clone(site)
				maps.DeleteFunc(nodes, func(_ string, node Node) bool { return !node.isComplete() })
				select {
				case <-latest:
				default:
				}
				latest <- nodes
			},
		}.Run(ctx)
		return nil
	})
}
