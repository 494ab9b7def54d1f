package state

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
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
	stored[stateSecretKey] = bytes.Replace(stored[stateSecretKey], []byte(recordVersionV1alpha2), []byte(recordVersion), 1)
	require.Equal(t, stored, again)
}

func TestEverySpecSettingSurvivesEncodeAndDecode(t *testing.T) {
	data, _ := readRecord(t, "v1alpha1")
	var err error
	data[specSecretKeyV1alpha1], err = os.ReadFile("testdata/Clusterfile-full")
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
		data[stateSecretKey] = bytes.Replace(data[stateSecretKey], []byte(replacement[0]), []byte(replacement[1]), 1)
		_, err := DecodeRecord(data)
		require.ErrorContains(t, err, want)
	}
}

func TestHostsCanSwapAddresses(t *testing.T) {
	r := v1alpha1Record(t)
	// The record notes, by address, that a command other than apply has changed this host in the spec.
	r.CommandEdits = []CommandEdit{{Item: HostItem("10.1.0.5")}}
	r.UpdateAddresses([]AddressUpdate{{"cp1", "10.0.0.11", "10.1.0.5"}, {"till-1", "10.1.0.5", "10.0.0.11"}})
	require.Equal(t, "10.0.0.11", r.HostOf("till-1").Address)
	require.Equal(t, "one", r.HostOf("till-1").Pool)
	require.True(t, r.HostOf("cp1").ControlPlane)
	require.Equal(t, []CommandEdit{{Item: HostItem("10.0.0.11")}}, r.CommandEdits)
}

func TestRecordOfALargeFleetFitsInHalfOfEtcdsLimit(t *testing.T) {
	r, random := v1alpha1Record(t), rand.New(rand.NewPCG(1, 1))
	empty := r.Clone()
	const scramble = 2654435761 // A multiplicative hash makes the pool names hard to compress.
	const noClusterfileID = ""  // A command such as join makes the changes, so the record keeps their history too.
	for i := range 5000 {
		ip, pool := netip.AddrFrom4([4]byte{10, 100, byte(i >> 8), byte(i)}), fmt.Sprintf("shop-%08x", i%2000*scramble%(1<<32))
		if i < 2000 {
			r.Spec.Pools = append(r.Spec.Pools, clusterfile.Pool{Name: pool, Site: pool, Labels: map[string]string{"kind": "shop", "region": fmt.Sprint(i % 40)}})
		}
		r.Spec.Hosts = append(r.Spec.Hosts, clusterfile.Host{Address: ip.String(), Pool: pool})
		r.HostEntries = append(r.HostEntries, HostEntry{ip.String(), fmt.Sprint(pool, "-", i/2000), ip, fmt.Sprintf("%016x%016x", random.Uint64(), random.Uint64())})
	}
	r.Spec.Default()
	r.AdvanceGeneration(empty, noClusterfileID)
	for version := range maxEditsPerItem + 1 {
		old := r.Clone()
		r.PinnedPools = lists.Map(r.Spec.Pools, func(pool clusterfile.Pool) PinnedVersions {
			return PinnedVersions{Name: pool.Name, Image: &ImageRef{Name: "site", Root: rootDescriptor(fmt.Sprint(version))}}
		})
		r.AdvanceGeneration(old, noClusterfileID)
	}

	data, err := r.Encode()
	require.NoError(t, err)
	t.Logf("%d bytes", len(data[compressedSecretKey]))
	require.Less(t, len(bytes.Join(slices.Collect(maps.Values(data)), nil)), 768<<10)
	decoded, err := DecodeRecord(data)
	require.NoError(t, err)
	require.True(t, decoded.Equal(r))

	data[compressedSecretKey][len(data[compressedSecretKey])-6] ^= 1
	_, err = DecodeRecord(data)
	require.ErrorContains(t, err, "the cluster record is corrupt")
}
