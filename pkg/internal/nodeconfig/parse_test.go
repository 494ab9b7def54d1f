package nodeconfig

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestParseReadsWhatTheInstallerWrites(t *testing.T) {
	addr := netip.MustParseAddr("192.0.2.1")
	want := Config{APIVersion: APIVersion, Kind: SettingsKind, Address: addr, ControlPlanes: []Endpoint{{"192.0.2.1", 6443}, {"api.example.com", 16443}}, ServesImageStore: true}
	data, err := yaml.Marshal(want)
	require.NoError(t, err)
	got, err := Parse(data)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestParseErrorsReportTheCause(t *testing.T) {
	const head = "apiVersion: " + APIVersion + "\nkind: " + SettingsKind + "\n"
	for text, want := range map[string]string{
		"":                                 "apiVersion",
		head:                               "controlPlanes must list",
		head + `controlPlanes: [""]`:       "is not an address",
		head + "controlPlanes: [cp_1]":     "cp_1",
		head + "controlPlane: [192.0.2.1]": `unknown field "controlPlane"`,
		head + "controlPlanes: [192.0.2.1]\nserveStore: true": "requires an address",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, want)
	}
}
