//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// exported is what yurtadm config export prints. The fields that no test edits pass through as they are.
type exported struct {
	Metadata struct {
		CACertHash string      `yaml:"caCertHash,omitempty"`
		Other      otherFields `yaml:",inline"`
	} `yaml:"metadata"`
	Spec struct {
		Hosts []exportedHosts `yaml:"hosts"`
		Pools []exportedPool  `yaml:"pools,omitempty"`
		Other otherFields     `yaml:",inline"`
	} `yaml:"spec"`
	Other otherFields `yaml:",inline"`

	// documents are those after the Cluster, each with its leading "---".
	documents string
}

type exportedHosts struct {
	IPs    []string          `yaml:"ips"`
	Labels map[string]string `yaml:"labels,omitempty"`
	Other  otherFields       `yaml:",inline"`
}

type exportedPool struct {
	Name  string      `yaml:"name"`
	Other otherFields `yaml:",inline"`
}

type otherFields map[string]yaml.Node

func (s *site) export(t *testing.T) *exported {
	t.Helper()
	return parseExported(t, s.read(t, "config", "export"))
}

func parseExported(t *testing.T, text string) *exported {
	t.Helper()
	e := &exported{}
	if end := strings.Index(text, "\n---\n"); end >= 0 {
		text, e.documents = text[:end+1], text[end+1:]
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), e))
	return e
}

// save writes a file, over the one that it wrote before, and returns its path.
func (s *site) save(t *testing.T, e *exported) string {
	text, err := yaml.Marshal(e)
	require.NoError(t, err)
	return s.write(t, "Exported", string(text)+e.documents)
}

func (e *exported) addresses() (all []string) {
	for _, hosts := range e.Spec.Hosts {
		all = append(all, hosts.IPs...)
	}
	return all
}

// entryOf returns the item of spec.hosts that lists an address. Other hosts may share it.
func (e *exported) entryOf(t *testing.T, address string) *exportedHosts {
	t.Helper()
	i := slices.IndexFunc(e.Spec.Hosts, func(hosts exportedHosts) bool { return slices.Contains(hosts.IPs, address) })
	require.NotEqual(t, -1, i, "the file lacks %s, and lists %s", address, e.addresses())
	return &e.Spec.Hosts[i]
}

func (e *exported) replaceAddress(t *testing.T, from, to string) {
	t.Helper()
	ips := e.entryOf(t, from).IPs
	ips[slices.Index(ips, from)] = to
}

func (e *exported) removeHost(t *testing.T, address string) {
	t.Helper()
	entry := e.entryOf(t, address)
	entry.IPs = slices.DeleteFunc(entry.IPs, func(ip string) bool { return ip == address })
	e.Spec.Hosts = slices.DeleteFunc(e.Spec.Hosts, func(hosts exportedHosts) bool { return len(hosts.IPs) == 0 })
}
