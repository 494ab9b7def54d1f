package state

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// rootDescriptor returns an image's descriptor, with a digest that repeats one digit.
func rootDescriptor(digit string) v1.Descriptor {
	return v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: strings.Repeat(digit, 64)}}
}

func readRecord(t *testing.T, version string) (RecordData, *Record) {
	dir := "testdata/record-" + version
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	data := RecordData{}
	for _, entry := range entries {
		data[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
	}
	r, err := DecodeRecord(data)
	require.NoError(t, err)
	return data, r
}

// v1alpha1Record returns a record in the first released format. Every later yurtadm must be able to read it.
func v1alpha1Record(t *testing.T) *Record {
	_, r := readRecord(t, "v1alpha1")
	return r
}

func TestV1alpha1RecordIsDecodedCompletely(t *testing.T) {
	r := v1alpha1Record(t)
	require.Equal(t, HostEntry{Address: "10.1.0.5", Node: "till-1", IP: netip.MustParseAddr("10.1.0.5")}, *r.HostEntry("10.1.0.5"))
	require.Equal(t, PinnedVersions{"one", &ImageRef{"site-v2", r.PinnedPools[0].Image.Root, "v1.36.8"}, []string{"kube-system/cni"}}, r.PinnedVersions("one"))
	_, migrated := readRecord(t, "v1alpha2")
	require.True(t, migrated.Equal(r))
}

func TestRecordIsStoredWithoutSSHCredentials(t *testing.T) {
	stored, r := readRecord(t, "v1alpha2")
	r.Spec.Hosts[0].SSH = clusterfile.SSH{User: "ops", Key: "/home/a/key", KnownHosts: "/home/a/hosts", Password: "hunter2"}
	again, err := r.Encode()
	require.NoError(t, err)
	stored[resolvedKey] = bytes.Replace(stored[resolvedKey], []byte(recordVersionV1alpha2), []byte(recordVersion), 1)
	require.Equal(t, stored, again)
}

func TestEverySpecSettingSurvivesEncodeAndDecode(t *testing.T) {
	data, _ := readRecord(t, "v1alpha1")
	var err error
	data[specKeyV1alpha1], err = os.ReadFile("testdata/Clusterfile-full")
	require.NoError(t, err)
	before, err := DecodeRecord(data)
	require.NoError(t, err)
	data, err = before.Encode()
	require.NoError(t, err)
	after, err := DecodeRecord(data)
	require.NoError(t, err)

	want, err := clusterfile.Marshal(before.Spec)
	require.NoError(t, err)
	got, err := clusterfile.Marshal(after.Spec)
	require.NoError(t, err)
	require.Equal(t, string(want), string(got))
	require.True(t, equality.Semantic.DeepEqual(before.Spec.Kubelet, after.Spec.Kubelet))

	// Generation, CACertHash, ImageKey and DefinedAt are not part of the spec, and Application is stored as three fields.
	require.Equal(t, reflect.TypeFor[clusterfile.Cluster]().NumField()-4+2, reflect.TypeFor[storedSpec]().NumField(), "a new setting must be stored too")
}

func TestNewerOrCorruptRecordIsRejected(t *testing.T) {
	for want, replacement := range map[string][2]string{
		"use a newer yurtadm":            {"v1alpha2", "v9"},
		`unknown field "memebers"`:       {"members", "memebers"},
		"has no entry for host 10.1.0.5": {"- address: 10.1.0.5", "- address: 10.1.0.6"},
	} {
		data, _ := readRecord(t, "v1alpha2")
		data[resolvedKey] = bytes.Replace(data[resolvedKey], []byte(replacement[0]), []byte(replacement[1]), 1)
		_, err := DecodeRecord(data)
		require.ErrorContains(t, err, want)
	}
}

func TestHostsCanSwapAddresses(t *testing.T) {
	r := v1alpha1Record(t)
	r.CommandEdits = []CommandEdit{{Item: HostItem("10.1.0.5")}}
	r.UpdateAddresses([]AddressUpdate{{"cp1", "10.0.0.11", "10.1.0.5"}, {"till-1", "10.1.0.5", "10.0.0.11"}})
	require.Equal(t, "10.0.0.11", r.HostOf("till-1").Address)
	require.Equal(t, "one", r.HostOf("till-1").Pool)
	require.True(t, r.HostOf("cp1").ControlPlane)
	require.Equal(t, []CommandEdit{{Item: HostItem("10.0.0.11")}}, r.CommandEdits)
}
