package state

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	kubeproxy "k8s.io/kube-proxy/config/v1alpha1"
	kubelet "k8s.io/kubelet/config/v1beta1"
	kubeadm "k8s.io/kubernetes/cmd/kubeadm/app/apis/kubeadm/v1beta4"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/yurtadm/yurtadm/pkg/internal/backup"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/feature"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/metrics"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

const (
	recordVersion = "yurtadm.io/v1alpha3"
	recordKind    = "ClusterRecord"
	// stateSecretKey is the Secret key for everything but the spec. Every record format stores its version under this key, so
	// that an older yurtadm rejects a newer record.
	stateSecretKey = "resolved.yaml"
	specSecretKey  = "spec.yaml"

	// recordVersionCompressed has the same content as recordVersion, as gzipped JSON under compressedSecretKey. It is used
	// only for a record of more than maxUncompressedSize bytes: the YAML of a large fleet would not fit in a Secret, and would
	// take seconds to parse.
	recordVersionCompressed = "yurtadm.io/v1alpha4"
	compressedSecretKey     = "record.json.gz"
	maxUncompressedSize     = 128 << 10
	// recordVersionWithValues is recordVersionCompressed with the pools' values. It is used only if a pool has some.
	recordVersionWithValues = "yurtadm.io/v1alpha5"
	// recordVersionWithRolloutPolicy is recordVersionWithValues with the rollout policy. It is used only if the spec has one.
	recordVersionWithRolloutPolicy = "yurtadm.io/v1alpha6"
	// recordVersionWithSchedulable is recordVersionWithRolloutPolicy with schedulable control planes, disabled features, the path of
	// local volumes and the pools' remoteShell, metricsInterval and downloadRateLimit. It is used only if the spec has one
	// of these.
	recordVersionWithSchedulable = "yurtadm.io/v1alpha7"

	// v1alpha2 identifies the image's shell commands by their position in the list, and has no backup settings or deletion protection.
	recordVersionV1alpha2 = "yurtadm.io/v1alpha2"

	// v1alpha1 stores the spec as a Clusterfile, and has no host or cluster identities.
	recordVersionV1alpha1 = "yurtadm.io/v1alpha1"
	specSecretKeyV1alpha1 = "Clusterfile"
)

// RecordData is an encoded record, as stored in its Secret, in a backup and in a control plane's copy.
type RecordData map[string][]byte

type storedRecord struct {
	metav1.TypeMeta `json:",inline"`
	Record          `json:",inline"`
}

// wholeRecord is the content under compressedSecretKey.
type wholeRecord struct {
	State Record     `json:"resolved"`
	Spec  storedSpec `json:"spec"`
}

func (r *Record) marshalJSON() ([]byte, error) {
	return json.Marshal(wholeRecord{*r, toStoredSpec(r.Spec)})
}

// Encode serializes the record, without SSH passwords and the operator's key file paths.
func (r *Record) Encode() (RecordData, error) {
	whole, err := r.marshalJSON()
	if err != nil {
		return nil, err
	}
	switch {
	case slices.ContainsFunc(r.Spec.Hosts, func(h clusterfile.Host) bool { return h.Schedulable }), len(r.Spec.Disable) > 0, r.Spec.LocalStoragePath != "",
		slices.ContainsFunc(r.Spec.Pools, func(pool clusterfile.Pool) bool {
			return pool.RemoteShell != nil || pool.MetricsInterval != "" || pool.DownloadRateLimit != ""
		}):
		return compressRecord(recordVersionWithSchedulable, whole)
	case hasRolloutPolicy(r.Spec):
		return compressRecord(recordVersionWithRolloutPolicy, whole)
	case slices.ContainsFunc(r.Spec.Pools, func(pool clusterfile.Pool) bool { return len(pool.Values) > 0 }):
		return compressRecord(recordVersionWithValues, whole)
	case len(whole) > maxUncompressedSize:
		return compressRecord(recordVersionCompressed, whole)
	}
	resolved, resolvedErr := yaml.Marshal(storedRecord{metav1.TypeMeta{APIVersion: recordVersion, Kind: recordKind}, *r})
	spec, specErr := yaml.Marshal(toStoredSpec(r.Spec))
	return RecordData{stateSecretKey: resolved, specSecretKey: spec}, errors.Join(resolvedErr, specErr)
}

func compressRecord(version string, whole []byte) (RecordData, error) {
	format, formatErr := yaml.Marshal(metav1.TypeMeta{APIVersion: version, Kind: recordKind})
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, writeErr := writer.Write(whole)
	if err := errors.Join(formatErr, writeErr, writer.Close()); err != nil {
		return nil, err
	}
	if compressed.Len()+len(format) > corev1.MaxSecretSize {
		return nil, fmt.Errorf("the cluster record would have %d bytes when compressed, and the limit is %d\nmove large values and Config data into the cluster image", compressed.Len(), corev1.MaxSecretSize)
	}
	return RecordData{stateSecretKey: format, compressedSecretKey: compressed.Bytes()}, nil
}

// Equal reports whether two records have the same encoding.
func (r *Record) Equal(other *Record) bool {
	ours, ourErr := r.marshalJSON()
	theirs, theirErr := other.marshalJSON()
	return ourErr == nil && theirErr == nil && bytes.Equal(ours, theirs)
}

// DecodeRecord reads a record in the current formats or any earlier one.
func DecodeRecord(data RecordData) (record *Record, err error) {
	corruptError := func(err error) error {
		return fmt.Errorf("the cluster record is corrupt: %w\nrestore a backup with yurtadm restore", err)
	}
	var format metav1.TypeMeta
	if err := yaml.Unmarshal(data[stateSecretKey], &format); err != nil {
		return nil, corruptError(err)
	}
	if format.Kind != recordKind {
		return nil, corruptError(errors.New("it has no " + recordKind))
	}
	switch format.APIVersion {
	case recordVersionWithSchedulable, recordVersionWithRolloutPolicy, recordVersionWithValues, recordVersionCompressed:
		record, err = decodeCompressed(data[compressedSecretKey])
	case recordVersion, recordVersionV1alpha2, recordVersionV1alpha1:
		record, err = decodeUncompressed(format.APIVersion, data)
	default:
		return nil, fmt.Errorf("the cluster record has format %q, but this yurtadm supports %q\nuse a newer yurtadm", format.APIVersion, recordVersionWithSchedulable)
	}
	if err == nil {
		record.Spec.Default()
		err = record.checkHostEntries()
	}
	if err != nil {
		return nil, corruptError(err)
	}
	return record, nil
}

func decodeCompressed(compressed []byte) (*Record, error) {
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	// The checksum is verified only at the end of the stream.
	text, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	var whole wholeRecord
	unknown, err := strictjson.UnmarshalStrict(text, &whole)
	whole.State.Spec = whole.Spec.toClusterSpec()
	return &whole.State, errors.Join(append(unknown, err)...)
}

func decodeUncompressed(version string, data RecordData) (*Record, error) {
	var stored storedRecord
	err := yaml.UnmarshalStrict(data[stateSecretKey], &stored)
	if err == nil {
		stored.Spec, err = decodeSpec(version, data)
	}
	return &stored.Record, err
}

func decodeSpec(version string, data RecordData) (spec *clusterfile.Cluster, err error) {
	if version == recordVersionV1alpha1 {
		const dirOfRelativePaths = "/"
		spec, _, err = clusterfile.Parse("the cluster record", data[specSecretKeyV1alpha1], dirOfRelativePaths)
	} else {
		var stored storedSpec
		err = yaml.UnmarshalStrict(data[specSecretKey], &stored)
		spec = stored.toClusterSpec()
	}
	return spec, err
}

func (r *Record) checkHostEntries() error {
	if len(ControlPlanes(r.Spec)) == 0 {
		return errors.New("it lists no control plane")
	}
	addresses := sets.New(lists.Map(r.HostEntries, func(m HostEntry) string { return m.Address })...)
	for _, h := range r.Spec.Hosts {
		if !addresses.Has(h.Address) {
			return fmt.Errorf("it has no entry for host %s", h.Address)
		}
	}
	return nil
}

// storedSpec is the stored form of a spec. A new field needs a new recordVersion.
type storedSpec struct {
	Name                 string                            `json:"name"`
	Image                string                            `json:"image,omitempty"`
	SSH                  storedLogin                       `json:"ssh,omitzero"`
	Hosts                []storedHost                      `json:"hosts"`
	Pools                []storedPool                      `json:"pools,omitempty"`
	Rollout              rolloutpolicy.Policy              `json:"rollout,omitzero"`
	PoolWaves            rolloutpolicy.PoolWaves           `json:"poolWaves,omitzero"`
	ControlPlaneEndpoint string                            `json:"controlPlaneEndpoint,omitempty"`
	DeletionProtection   bool                              `json:"deletionProtection,omitempty"`
	Backup               backup.Policy                     `json:"backup,omitzero"`
	PodSubnet            netip.Prefix                      `json:"podSubnet"`
	ServiceSubnet        netip.Prefix                      `json:"serviceSubnet"`
	DNSDomain            string                            `json:"dnsDomain"`
	MTU                  int                               `json:"mtu,omitempty"`
	Registries           []release.Registry                `json:"registries,omitempty"`
	Disable              []feature.Name                    `json:"disable,omitempty"`
	LocalStoragePath     string                            `json:"localStoragePath,omitempty"`
	Kubeadm              *kubeadm.ClusterConfiguration     `json:"kubeadm,omitempty"`
	Kubelet              *kubelet.KubeletConfiguration     `json:"kubelet,omitempty"`
	KubeProxy            *kubeproxy.KubeProxyConfiguration `json:"kubeProxy,omitempty"`
	Env                  map[string]string                 `json:"env,omitempty"`
	HostAliases          []corev1.HostAlias                `json:"hostAliases,omitempty"`
	Configs              []storedFileEdit                  `json:"configs,omitempty"`
	// For Commands and Launch, and for an application's commands, an empty list differs from nil.
	Commands []string    `json:"commands,omitzero"`
	Launch   []string    `json:"launch,omitzero"`
	Apps     []storedApp `json:"apps,omitempty"`
}

type storedLogin struct {
	User string `json:"user,omitempty"`
	Port int    `json:"port,omitempty"`
}

type storedHost struct {
	Address      string            `json:"address"`
	ControlPlane bool              `json:"controlPlane,omitempty"`
	Schedulable  bool              `json:"schedulable,omitempty"`
	Pool         string            `json:"pool,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	Taints       []corev1.Taint    `json:"taints,omitempty"`
	SSH          storedLogin       `json:"ssh,omitzero"`
	Env          map[string]string `json:"env,omitempty"`
}

type storedPool struct {
	Name              string                 `json:"name"`
	Image             string                 `json:"image,omitempty"`
	Labels            map[string]string      `json:"labels,omitempty"`
	Site              string                 `json:"site,omitempty"`
	Cloud             bool                   `json:"cloud,omitempty"`
	MTU               int                    `json:"mtu,omitempty"`
	MetricsInterval   metrics.Interval       `json:"metricsInterval,omitempty"`
	DownloadRateLimit nodeconfig.RateLimit   `json:"downloadRateLimit,omitempty"`
	Values            clusterfile.PoolValues `json:"values,omitempty"`
	Rollout           rolloutpolicy.Policy   `json:"rollout,omitzero"`
	RemoteShell       *bool                  `json:"remoteShell,omitempty"`
	// DefinedAt is not stored. It exists so that the type can be converted to and from clusterfile.Pool.
	DefinedAt string `json:"-"`
}

type storedApp struct {
	Name     string            `json:"name"`
	Env      map[string]string `json:"env,omitempty"`
	Files    []storedFileEdit  `json:"files,omitempty"`
	Commands []string          `json:"commands,omitzero"`
}

type storedFileEdit struct {
	Name    string                  `json:"name,omitempty"`
	Path    string                  `json:"path"`
	App     string                  `json:"app,omitempty"`
	Merge   bool                    `json:"merge,omitempty"`
	Process []clusterfile.Processor `json:"process,omitempty"`
	Data    string                  `json:"data"`
}

func toStoredSpec(c *clusterfile.Cluster) storedSpec {
	edit := func(e clusterfile.FileEdit) storedFileEdit { return storedFileEdit(e) }
	return storedSpec{
		Name: c.Name, Image: c.Image, SSH: storedLogin{c.SSH.User, c.SSH.Port}, ControlPlaneEndpoint: c.ControlPlaneEndpoint,
		Hosts: lists.Map(c.Hosts, func(h clusterfile.Host) storedHost {
			login := h.SSH.WithDefaults(c.SSH)
			return storedHost{h.Address, h.ControlPlane, h.Schedulable, h.Pool, h.Labels, h.Taints, storedLogin{login.User, login.Port}, h.Env}
		}),
		Pools:              lists.Map(c.Pools, func(p clusterfile.Pool) storedPool { return storedPool(p) }),
		DeletionProtection: c.HasDeletionProtection(), Backup: c.Backup, Rollout: c.Rollout, PoolWaves: c.PoolWaves,
		PodSubnet: c.PodSubnet, ServiceSubnet: c.ServiceSubnet, DNSDomain: c.DNSDomain, MTU: c.MTU, Registries: c.Registries,
		Kubeadm: c.Kubeadm, Kubelet: c.Kubelet, KubeProxy: c.KubeProxy, Disable: c.Disable, LocalStoragePath: c.LocalStoragePath,
		Env: c.Env, HostAliases: c.HostAliases, Configs: lists.Map(c.Configs, edit),
		Commands: c.Application.Commands, Launch: c.Application.Launch,
		Apps: lists.Map(c.Application.Apps, func(a clusterfile.App) storedApp {
			return storedApp{a.Name, a.Env, lists.Map(a.Files, edit), a.Commands}
		}),
	}
}

func (s storedSpec) toClusterSpec() *clusterfile.Cluster {
	edit := func(e storedFileEdit) clusterfile.FileEdit { return clusterfile.FileEdit(e) }
	// Never set this to false: an exported file with false would turn off protection that was enabled after the export.
	var protection *bool
	if s.DeletionProtection {
		protection = new(true)
	}
	return &clusterfile.Cluster{
		Name: s.Name, Image: s.Image, SSH: s.SSH.load(), ControlPlaneEndpoint: s.ControlPlaneEndpoint,
		Hosts: lists.Map(s.Hosts, func(h storedHost) clusterfile.Host {
			return clusterfile.Host{Address: h.Address, ControlPlane: h.ControlPlane, Schedulable: h.Schedulable, Pool: h.Pool, Labels: h.Labels, Taints: h.Taints, SSH: h.SSH.load(), Env: h.Env}
		}),
		Pools:              lists.Map(s.Pools, func(p storedPool) clusterfile.Pool { return clusterfile.Pool(p) }),
		DeletionProtection: protection, Backup: s.Backup, Rollout: s.Rollout, PoolWaves: s.PoolWaves,
		PodSubnet: s.PodSubnet, ServiceSubnet: s.ServiceSubnet, DNSDomain: s.DNSDomain, MTU: s.MTU, Registries: s.Registries,
		Kubeadm: s.Kubeadm, Kubelet: s.Kubelet, KubeProxy: s.KubeProxy, Disable: s.Disable, LocalStoragePath: s.LocalStoragePath,
		Env: s.Env, HostAliases: s.HostAliases, Configs: lists.Map(s.Configs, edit),
		Application: clusterfile.Application{Commands: s.Commands, Launch: s.Launch, Apps: lists.Map(s.Apps, func(a storedApp) clusterfile.App {
			return clusterfile.App{Name: a.Name, Env: a.Env, Files: lists.Map(a.Files, edit), Commands: a.Commands}
		})},
	}
}

func (l storedLogin) load() clusterfile.SSH { return clusterfile.SSH{User: l.User, Port: l.Port} }
