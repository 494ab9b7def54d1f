package podroute

import (
	"net/netip"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
)

const mirrorPodAnnotation = "kubernetes.io/config.mirror"

type nodeObject struct {
	watch.Meta
	Spec struct {
		PodCIDRs []string `json:"podCIDRs"`
	} `json:"spec"`
}

func (n nodeObject) hasInPodCIDR(addr netip.Addr) bool {
	return slices.ContainsFunc(n.Spec.PodCIDRs, func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		return err == nil && prefix.Contains(addr)
	})
}

type podObject struct {
	watch.Meta
	Spec struct {
		NodeName    string `json:"nodeName"`
		HostNetwork bool   `json:"hostNetwork"`
	} `json:"spec"`
}

func (p podObject) isMirror() bool {
	_, found := p.Metadata.Annotations[mirrorPodAnnotation]
	return found
}

// port is a port of a Service or an EndpointSlice.
type port struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     uint16 `json:"port"`
}

type serviceObject struct {
	watch.Meta
	Spec struct {
		Ports                 []port `json:"ports"`
		InternalTrafficPolicy string `json:"internalTrafficPolicy"`
	} `json:"spec"`
}

type objectReference struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type sliceObject struct {
	watch.Meta
	Ports     []port `json:"ports"`
	Endpoints []struct {
		Addresses  []string        `json:"addresses"`
		NodeName   string          `json:"nodeName"`
		TargetRef  objectReference `json:"targetRef"`
		Conditions struct {
			Ready *bool `json:"ready"`
		} `json:"conditions"`
	} `json:"endpoints"`
}

// endpoint is a Service's endpoint. node and target are empty if its EndpointSlice does not have them.
type endpoint struct {
	address netip.AddrPort
	node    string
	target  objectReference
}

func (s sliceObject) readyEndpoints(portName string) (ready []endpoint) {
	i := slices.IndexFunc(s.Ports, func(p port) bool { return p.Name == portName })
	if i < 0 {
		return nil
	}
	for _, e := range s.Endpoints {
		if len(e.Addresses) == 0 || e.Conditions.Ready != nil && !*e.Conditions.Ready {
			continue
		}
		if addr, err := netip.ParseAddr(e.Addresses[0]); err == nil && addr.Is4() {
			ready = append(ready, endpoint{netip.AddrPortFrom(addr, s.Ports[i].Port), e.NodeName, e.TargetRef})
		}
	}
	return ready
}
