package state

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// setting is one value from a Clusterfile.
type setting struct {
	value string
	// secret is true if the value may contain a password. Such a value is never printed.
	secret bool
	// owner is the host or pool that the setting belongs to, if any. If the setting is itself a host, a pool or an
	// image, owner is that same item.
	owner SpecItem
	// parts, if set, returns the setting's keys. It is called only for a setting that has changed.
	parts func() settings
}

// HostOrPoolPresent is the setting value that means that a host or pool is in the record.
const HostOrPoolPresent = "listed"

// PoolOfHost returns the item for the pool of the host at an address.
func PoolOfHost(address string) SpecItem { return "the pool of " + HostItem(address) }

type settings map[SpecItem]setting

func (s settings) put(name string, value setting) {
	if value.value != "" {
		s[SpecItem(name)] = value
	}
}

func (s settings) putMTU(name string, mtu int, owner SpecItem) {
	if mtu != 0 {
		s.put(name, setting{value: strconv.Itoa(mtu), owner: owner})
	}
}

func describeRegistry(r release.Registry) string {
	parts := []string{"HTTPS"}
	if r.PlainHTTP {
		parts[0] = "plain HTTP"
	}
	if r.CA != "" {
		parts = append(parts, fmt.Sprintf("CA %.6x", sha256.Sum256([]byte(r.CA))))
	}
	for _, mirror := range r.Mirrors {
		parts = append(parts, "mirror "+mirror)
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

// settings omits the SSH logins, which differ per operator, and the immutable settings.
func (r *Record) settings() settings {
	s, spec := settings{}, r.Spec
	s.put(string(imageItem), setting{value: r.Image.String(), owner: imageItem})
	for _, h := range spec.Hosts {
		item := HostItem(h.Address)
		s.put(string(item), setting{value: HostOrPoolPresent, owner: item})
		if h.Schedulable {
			s.put("the additional role of "+string(item), setting{value: "node", owner: item})
		}
		s.put(string(PoolOfHost(h.Address)), setting{value: h.Pool, owner: item})
		s.put("the labels of "+string(item), setting{value: labels.Set(h.Labels).String(), owner: item})
		s.put("the taints of "+string(item), setting{value: strings.Join(lists.Map(h.Taints, func(t corev1.Taint) string { return t.ToString() }), ","), owner: item})
		s.put("the env of "+string(item), setting{value: labels.Set(h.Env).String(), secret: true, owner: item, parts: func() settings { return envParts(h.Env, " of "+string(item)) }})
	}
	for _, pool := range spec.Pools {
		item := SpecItem(poolItem + pool.Name)
		s.put(string(item), setting{value: HostOrPoolPresent, owner: item})
		s.put("the site of "+string(item), setting{value: pool.Site, owner: item})
		s.put("the labels of "+string(item), setting{value: labels.Set(pool.Labels).String(), owner: item})
		if pool.RemoteShell != nil {
			s.put(poolShellPrefix+pool.Name, setting{value: strconv.FormatBool(*pool.RemoteShell), owner: item})
		}
		s.putMTU("the mtu of "+string(item), pool.MTU, item)
		s.put("the metricsInterval of "+string(item), setting{value: string(pool.MetricsInterval), owner: item})
		s.put(poolRateLimitPrefix+pool.Name, setting{value: string(pool.DownloadRateLimit), owner: item})
		s.put(poolValuesPrefix+pool.Name, setting{value: pool.Values.Digest(), secret: true, owner: item, parts: func() settings { return valuesParts(pool) }})
		for _, field := range pool.Rollout.Fields() {
			s.put("rollout."+field.Name+" of "+string(item), setting{value: field.Value, owner: item})
		}
		if pinned := r.PinnedVersions(pool.Name).Image; pinned != nil {
			s.put(poolImagePrefix+pool.Name, setting{value: pinned.String(), owner: SpecItem(poolImagePrefix + pool.Name)})
		}
	}
	for _, field := range slices.Concat(spec.Rollout.Fields(), spec.PoolWaves.Fields()) {
		s.put("spec.rollout."+field.Name, setting{value: field.Value})
	}
	policy := spec.Backup.WithDefaults()
	s.put("spec.backup.schedule", setting{value: policy.Schedule})
	s.put("spec.backup.keep", setting{value: strconv.Itoa(policy.Keep)})
	s.put("spec.backup.recipients", setting{value: strings.Join(policy.Recipients, ",")})
	s.put("spec.deletionProtection", setting{value: strconv.FormatBool(spec.HasDeletionProtection())})
	s.put("spec.controlPlaneEndpoint", setting{value: spec.ControlPlaneEndpoint})
	s.putMTU("spec.mtu", spec.MTU, "")
	s.put("spec.localStorage.path", setting{value: spec.LocalStoragePath})
	for _, registry := range spec.Registries {
		s.put("registry "+registry.Name, setting{value: describeRegistry(registry)})
	}
	for name, value := range spec.Env {
		s.put("spec.env."+name, setting{value: strconv.Quote(value), secret: true})
	}
	stored := toStoredSpec(spec)
	// The last argument decides which values are secret. kubernetesField hides only those that may hold a password.
	putFields(s, "spec.disable", stored.Disable, publicField)
	putFields(s, "spec.hostAliases", stored.HostAliases, publicField)
	putFields(s, "ClusterConfiguration", stored.Kubeadm, kubernetesField)
	putFields(s, "KubeletConfiguration", stored.Kubelet, kubernetesField)
	putFields(s, "KubeProxyConfiguration", stored.KubeProxy, kubernetesField)
	putFields(s, "the Config documents", stored.Configs, secretFieldWith(func() settings { return configParts(stored.Configs) }))
	putFields(s, "Application.cmds", stored.Commands, secretField)
	putFields(s, "Application.launchApps", stored.Launch, publicField)
	putFields(s, "Application.configs", stored.Apps, secretFieldWith(func() settings { return appParts(stored.Apps) }))
	return s
}

// Operation is what happens to a setting.
type Operation string

// The operations. They are part of a plan's JSON.
const (
	Add    Operation = "add"
	Change Operation = "change"
	Remove Operation = "remove"
)

// Difference is a setting that differs between two records.
type Difference struct {
	Item      SpecItem
	Operation Operation
	// From and To are "none" for a setting that is absent, and empty for one that may hold a secret.
	From, To string
	// Owner is the host or pool that the setting belongs to, if any.
	Owner SpecItem
	// OwnerChanged is true if the item is itself a host, a pool or an image, or if its owner is in only one of the records.
	OwnerChanged bool
}

// Diff returns the differences from r to another record, sorted by item.
func (r *Record) Diff(to *Record) []Difference { return r.settings().diff(to.settings()) }

// DiffByKey is Diff with one difference for each changed key of a setting that has many, such as a pool's values.
func (r *Record) DiffByKey(to *Record) (all []Difference) {
	before, after := r.settings(), to.settings()
	for _, whole := range before.diff(after) {
		parts := before[whole.Item].splitIntoParts().diff(after[whole.Item].splitIntoParts())
		if len(parts) == 0 { // It has no parts, or only their order changes.
			all = append(all, whole)
		}
		for _, part := range parts {
			part.Owner, part.OwnerChanged = whole.Owner, whole.OwnerChanged
			all = append(all, part)
		}
	}
	return all
}

func (s setting) splitIntoParts() settings {
	if s.parts == nil {
		return settings{}
	}
	return s.parts()
}

func (s settings) diff(after settings) (all []Difference) {
	merged := maps.Clone(s)
	maps.Copy(merged, after)
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		from, to, owner := s[name], after[name], merged[name].owner
		d := Difference{Item: name, Operation: Change, Owner: owner, OwnerChanged: owner == name || owner != "" && s[owner].value != after[owner].value}
		switch {
		case from.value == to.value:
			continue
		case from.value == "":
			d.Operation = Add
		case to.value == "":
			d.Operation = Remove
		}
		if !from.secret && !to.secret {
			d.From, d.To = cmp.Or(from.value, "none"), cmp.Or(to.value, "none")
		}
		all = append(all, d)
	}
	return all
}

// String returns the line that a plan shows for the difference.
func (d Difference) String() string {
	if d.From == "" {
		return string(d.Operation) + " " + string(d.Item)
	}
	return fmt.Sprintf("change %s from %s to %s", d.Item, d.From, d.To)
}

// ClusterfileChange records which Clusterfile last changed a setting, so that an older file cannot revert the change.
type ClusterfileChange struct {
	Item       SpecItem `json:"item"`
	Generation int64    `json:"generation"`
	// ClusterfileID is a digest of the file's path and of the operator's machine.
	ClusterfileID string `json:"file"`
}

func (r *Record) recordClusterfileChanges(old *Record, fileID string) {
	changed := map[SpecItem]bool{}
	var changes []ClusterfileChange
	for _, d := range old.Diff(r) {
		// If a host or pool was added or removed, one entry for it also covers its settings.
		if changed[d.Item] = true; fileID != "" && (!d.OwnerChanged || d.Owner == d.Item) {
			changes = append(changes, ClusterfileChange{d.Item, r.Generation, fileID})
		}
	}
	r.ClusterfileChanges = append(lists.Filter(r.ClusterfileChanges, func(c ClusterfileChange) bool { return !changed[c.Item] }), changes...)
}

// ChangedByOtherClusterfiles returns the settings in which desired differs from r, and that another Clusterfile changed
// after the given generation.
func (r *Record) ChangedByOtherClusterfiles(desired *Record, fileID string, generation int64) []Difference {
	changedLater := map[SpecItem]bool{}
	for _, change := range r.ClusterfileChanges {
		changedLater[change.Item] = change.Generation > generation && change.ClusterfileID != fileID
	}
	return lists.Filter(r.Diff(desired), func(d Difference) bool { return changedLater[d.Item] || changedLater[d.Owner] && !d.OwnerChanged })
}
