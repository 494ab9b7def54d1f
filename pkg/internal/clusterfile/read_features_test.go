package clusterfile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/feature"
)

func parseFeatures(fields string) (*Cluster, error) {
	c, _, err := Parse("Clusterfile", []byte("apiVersion: yurtadm.io/v1alpha1\nkind: Cluster\nspec:\n  hosts: [{ips: [10.0.0.1], roles: [master]}]\n  "+fields), "/")
	return c, err
}

func TestFeatureSettingsAreNormalizedAndExported(t *testing.T) {
	c, err := parseFeatures("disable: [network-policy, failover, failover]\n  localStorage: {path: /mnt//data/}")
	require.NoError(t, err)
	text, err := Marshal(c)
	require.NoError(t, err)
	exported, _, err := Parse("exported", text, "/")
	require.NoError(t, err)
	require.Equal(t, []feature.Name{feature.Failover, feature.NetworkPolicy}, exported.Disable)
	require.Equal(t, "/mnt/data", exported.LocalStoragePath)
}

func TestInvalidFeatureSettingsNameTheirLine(t *testing.T) {
	for fields, want := range map[string]string{
		"disable: [localstorage]":                                 `did you mean "local-storage"?`,
		"disable: [traefik]":                                      "use one of local-storage, load-balancer",
		"localStorage: {path: data}":                              "is not an absolute path",
		"localStorage: {path: '/mnt/$(HOME)'}":                    "is not an absolute path",
		"localStorage: {path: /mnt/../var/lib/kubelet/volumes}":   "is in /var/lib/kubelet",
		"localStorage: {path: /var/lib}":                          "contains /var/lib/",
		"localStorage: {path: /}":                                 "contains /",
		"localStorage: {path: /" + strings.Repeat("a", 255) + "}": "is longer than 255",
	} {
		_, err := parseFeatures(fields)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "Clusterfile:5")
	}
}
