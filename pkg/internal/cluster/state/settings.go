package state

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// setting is one value that a Clusterfile gives.
type setting struct {
	value string
	// secret says that the value may hold a password, and is never shown.
	secret bool
	// of is the host or pool that it is a setting of, if any. Their presence and images are their own.
	of Item
}

// Listed is the value of a host or pool that a record has.
const Listed = "listed"

// PoolOfHost is the setting that says which pool the host at an address is in.
func PoolOfHost(address string) Item { return "the pool of " + HostItem(address) }

type settings map[Item]setting

func (s settings) put(name string, value setting) {
	if value.value != "" {
		s[Item(name)] = value
	}
}

// putFields adds each field of a document under its path. A list is one field.
func putFields[T any](s settings, path string, document T) {
	text, _ := json.Marshal(document)
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) != nil {
		if !slices.Contains([]string{`""`, `"0s"`, "[]"}, string(text)) {
			s.put(path, setting{value: string(text), secret: true})
		}
		return
	}
	for name, value := range fields {
		if name != "apiVersion" && name != "kind" {
			putFields(s, path+"."+name, value)
		}
	}
}

// settings leaves out the SSH logins, which are each operator's own, and what cannot change.
func (r *Record) settings() settings {
	s, spec := settings{}, r.Spec
	s.put(string(imageItem), setting{value: r.Image.String(), of: imageItem})
	for _, h := range spec.Hosts {
		item := HostItem(h.Address)
		s.put(string(item), setting{value: Listed, of: item})
		s.put(string(PoolOfHost(h.Address)), setting{value: h.Pool, of: item})
		s.put("the labels of "+string(item), setting{value: labels.Set(h.Labels).String(), of: item})
		s.put("the taints of "+string(item), setting{value: strings.Join(lists.Map(h.Taints, func(t corev1.Taint) string { return t.ToString() }), ","), of: item})
		s.put("the env of "+string(item), setting{value: labels.Set(h.Env).String(), secret: true, of: item})
	}
	for _, pool := range spec.Pools {
		item := Item(poolItem + pool.Name)
		s.put(string(item), setting{value: Listed, of: item})
		s.put("the site of "+string(item), setting{value: pool.Site, of: item})
		s.put("the labels of "+string(item), setting{value: labels.Set(pool.Labels).String(), of: item})
		if pinned := r.Pins(pool.Name).Image; pinned != nil {
			s.put(poolImagePrefix+pool.Name, setting{value: pinned.String(), of: Item(poolImagePrefix + pool.Name)})
		}
	}
	policy := spec.Backup.WithDefaults()
	s.put("spec.backup.schedule", setting{value: policy.Schedule})
	s.put("spec.backup.keep", setting{value: strconv.Itoa(policy.Keep)})
	s.put("spec.backup.recipients", setting{value: strings.Join(policy.Recipients, ",")})
	s.put("spec.deletionProtection", setting{value: strconv.FormatBool(spec.Protected())})
	s.put("spec.controlPlaneEndpoint", setting{value: spec.ControlPlaneEndpoint})
	for name, value := range spec.Env {
		s.put("spec.env."+name, setting{value: strconv.Quote(value), secret: true})
	}
	stored := storeSpec(spec)
	putFields(s, "spec.hostAliases", stored.HostAliases)
	putFields(s, "ClusterConfiguration", stored.Kubeadm)
	putFields(s, "KubeletConfiguration", stored.Kubelet)
	putFields(s, "KubeProxyConfiguration", stored.KubeProxy)
	putFields(s, "the Config documents", stored.Configs)
	putFields(s, "Application.cmds", stored.Commands)
	putFields(s, "Application.launchApps", stored.Launch)
	putFields(s, "Application.configs", stored.Apps)
	return s
}

// Difference is a setting that two records do not share.
type Difference struct {
	Item Item
	// From and To are "none" for a setting that is absent, and empty for one that may hold a secret.
	From, To string
	// Of is the host or pool whose setting it is, if any.
	Of Item
	// Membership says that it is a host, a pool or an image, or a setting of one that only one record has.
	Membership bool
}

// Diff returns what differs from r to another record, by name.
func (r *Record) Diff(to *Record) (all []Difference) {
	before, after := r.settings(), to.settings()
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if before[name].value == after[name].value {
			continue
		}
		of := both[name].of
		d := Difference{Item: name, Of: of, Membership: of == name || of != "" && before[of].value != after[of].value}
		if !both[name].secret {
			d.From, d.To = cmp.Or(before[name].value, "none"), cmp.Or(after[name].value, "none")
		}
		all = append(all, d)
	}
	return all
}

// String is the difference's line in a plan.
func (d Difference) String() string {
	if d.From == "" {
		return "change " + string(d.Item)
	}
	return fmt.Sprintf("change %s from %s to %s", d.Item, d.From, d.To)
}

// FileChange says which Clusterfile last changed a setting, so that an older file cannot undo that.
type FileChange struct {
	Item       Item  `json:"item"`
	Generation int64 `json:"generation"`
	// File is a digest of the file's path and of its operator's machine.
	File string `json:"file"`
}

func (r *Record) noteFileChanges(old *Record, file string) {
	changed := map[Item]bool{}
	var notes []FileChange
	for _, d := range old.Diff(r) {
		// The settings of a host or pool that came or went need no note beside its own.
		if changed[d.Item] = true; file != "" && (!d.Membership || d.Of == d.Item) {
			notes = append(notes, FileChange{d.Item, r.Generation, file})
		}
	}
	r.FileChanges = append(lists.Filter(r.FileChanges, func(c FileChange) bool { return !changed[c.Item] }), notes...)
}

// ChangedByOtherFiles returns the settings in which a record differs from r, and that another file
// has changed since r had the given generation.
func (r *Record) ChangedByOtherFiles(wanted *Record, file string, generation int64) []Difference {
	later := map[Item]bool{}
	for _, change := range r.FileChanges {
		later[change.Item] = change.Generation > generation && change.File != file
	}
	return lists.Filter(r.Diff(wanted), func(d Difference) bool { return later[d.Item] || later[d.Of] && !d.Membership })
}
