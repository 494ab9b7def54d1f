//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// exportedClusterfile is the output of yurtadm config export. Fields that no test edits are preserved.
type exportedClusterfile struct {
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

	// laterDocuments are the YAML documents after the Cluster, each with its leading "---".
	laterDocuments string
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

func (s *testSetup) export(t *testing.T) *exportedClusterfile {
	t.Helper()
	return parseExported(t, s.yurtadmOutput(t, "config", "export"))
}

func parseExported(t *testing.T, text string) *exportedClusterfile {
	t.Helper()
	e := &exportedClusterfile{}
	if end := strings.Index(text, "\n---\n"); end >= 0 {
		text, e.laterDocuments = text[:end+1], text[end+1:]
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), e))
	return e
}

// saveClusterfile writes the file, always to the same path, and returns that path.
func (s *testSetup) saveClusterfile(t *testing.T, e *exportedClusterfile) string {
	text, err := yaml.Marshal(e)
	require.NoError(t, err)
	return s.writeFile(t, "Exported", string(text)+e.laterDocuments)
}

func (e *exportedClusterfile) addresses() (all []string) {
	for _, hosts := range e.Spec.Hosts {
		all = append(all, hosts.IPs...)
	}
	return all
}

// hostsItem returns the item of spec.hosts that lists an address. Other hosts may share it.
func (e *exportedClusterfile) hostsItem(t *testing.T, address string) *exportedHosts {
	t.Helper()
	i := slices.IndexFunc(e.Spec.Hosts, func(hosts exportedHosts) bool { return slices.Contains(hosts.IPs, address) })
	require.NotEqual(t, -1, i, "the file does not list %s, only %s", address, e.addresses())
	return &e.Spec.Hosts[i]
}

func (e *exportedClusterfile) replaceAddress(t *testing.T, from, to string) {
	t.Helper()
	ips := e.hostsItem(t, from).IPs
	ips[slices.Index(ips, from)] = to
}

func (e *exportedClusterfile) removeHost(t *testing.T, address string) {
	t.Helper()
	entry := e.hostsItem(t, address)
	entry.IPs = slices.DeleteFunc(entry.IPs, func(ip string) bool { return ip == address })
	e.Spec.Hosts = slices.DeleteFunc(e.Spec.Hosts, func(hosts exportedHosts) bool { return len(hosts.IPs) == 0 })
}
