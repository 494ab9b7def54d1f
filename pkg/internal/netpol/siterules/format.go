// Package siterules is the format in which the daemon controller sends a site's NetworkPolicies to its nodes, and what
// that format means for one node. It imports no Kubernetes package, because yurt-node uses it.
package siterules

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
)

const (
	// DataKey is the key of an encoded Site in a ConfigMap's binaryData. It has the format's version, so that a later
	// controller can write several for pools of different ages.
	DataKey = "v1.json.gz"
	// ErrorKey is the key in data that says why the controller has written no rules.
	ErrorKey = "error"

	// maxEncodedSize leaves room in the 1 MiB of a ConfigMap.
	maxEncodedSize = 1000 << 10
	maxDecodedSize = 32 << 20
)

// Site has the policies that select a site's pods, with their selectors resolved.
type Site struct {
	// Pods are all pods of the site's pod network, selected or not. The other fields refer to them by index.
	Pods    []Pod     `json:"pods,omitempty"`
	Ingress Direction `json:"ingress,omitzero"`
	Egress  Direction `json:"egress,omitzero"`
}

// Pod is a pod that is scheduled to the site.
type Pod struct {
	UID string `json:"uid"`
	// Address is invalid until the pod's status has one. The pod's own node does not use it.
	Address netip.Addr `json:"address,omitzero"`
	// Ports are those whose names a rule uses.
	Ports []Port `json:"ports,omitempty"`
}

// Direction is the ingress or the egress part of the policies.
type Direction struct {
	// NamespacesWithoutPolicy have no policy for this direction, so their new pods need not wait until they are in Site.Pods.
	// Listing the other namespaces instead would make every site's rules grow with the fleet.
	NamespacesWithoutPolicy []string `json:"openNamespaces,omitempty"`
	Policies                []Policy `json:"policies,omitempty"`
}

// Policy isolates pods, and allows them what its rules match.
type Policy struct {
	// Name is the NetworkPolicy's namespace and name, for people who read the rules.
	Name  string `json:"name"`
	Pods  []int  `json:"pods"`
	Rules []Rule `json:"rules,omitempty"`
}

// Rule matches traffic whose peer is in Pods or Blocks, and whose destination port is in Ports. Without Ports it
// matches every protocol.
type Rule struct {
	Pods   []int   `json:"pods,omitempty"`
	Blocks []Block `json:"blocks,omitempty"`
	Ports  []Port  `json:"ports,omitempty"`
}

// Block is an IPv4 ipBlock.
type Block struct {
	CIDR   netip.Prefix   `json:"cidr"`
	Except []netip.Prefix `json:"except,omitempty"`
}

// Port is a range of ports. In a Rule, one with a Name stands for the destination pod's Port of that name and protocol.
type Port struct {
	Protocol Protocol `json:"protocol"`
	Name     string   `json:"name,omitempty"`
	First    uint16   `json:"first,omitempty"`
	Last     uint16   `json:"last,omitempty"`
}

// Protocol is spelled as in the Kubernetes API.
type Protocol string

// Protocols returns those that have ports.
func Protocols() []Protocol { return []Protocol{"TCP", "UDP", "SCTP"} }

// Encode returns the same bytes for equal sites.
func (s *Site) Encode() ([]byte, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	var data bytes.Buffer
	writer := gzip.NewWriter(&data)
	_, err = writer.Write(text)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	if len(text) > maxDecodedSize || data.Len() > maxEncodedSize {
		return nil, fmt.Errorf("the rules for the site's %d pods have %d bytes, or %d compressed, and the limits are %d and %d: split the site, or use fewer policies",
			len(s.Pods), len(text), data.Len(), maxDecodedSize, maxEncodedSize)
	}
	return data.Bytes(), nil
}

// Decode reads and validates what Encode wrote.
func Decode(data []byte) (*Site, error) {
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(reader, maxDecodedSize))
	if err != nil {
		return nil, err
	}
	site := &Site{}
	if err := json.Unmarshal(text, site); err != nil {
		return nil, err
	}
	if err := site.Validate(); err != nil {
		return nil, err
	}
	return site, nil
}

// Validate returns an error for a site that Resolve cannot use.
func (s *Site) Validate() error {
	isUnknown := func(pod int) bool { return pod < 0 || pod >= len(s.Pods) }
	isBadPort := func(p Port) bool { return !slices.Contains(Protocols(), p.Protocol) || p.First > p.Last }
	isBadPrefix := func(p netip.Prefix) bool { return !p.IsValid() || !p.Addr().Is4() }
	isBadBlock := func(b Block) bool { return isBadPrefix(b.CIDR) || slices.ContainsFunc(b.Except, isBadPrefix) }
	isBadRule := func(r Rule) bool {
		return slices.ContainsFunc(r.Pods, isUnknown) || slices.ContainsFunc(r.Blocks, isBadBlock) || slices.ContainsFunc(r.Ports, isBadPort)
	}
	for _, pod := range s.Pods {
		if pod.Address.Is6() || slices.ContainsFunc(pod.Ports, isBadPort) {
			return fmt.Errorf("the pod %q has an invalid address or port", pod.UID)
		}
	}
	for _, policy := range slices.Concat(s.Ingress.Policies, s.Egress.Policies) {
		if slices.ContainsFunc(policy.Pods, isUnknown) || slices.ContainsFunc(policy.Rules, isBadRule) {
			return fmt.Errorf("the policy %q has an invalid pod, ipBlock or port", policy.Name)
		}
	}
	return nil
}
