package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// SpecItem names a part of the spec in words, such as "host 10.0.0.1", "pool east" or "the image". Items are stored in
// the record, so their text must not change.
type SpecItem string

const (
	imageItem                           SpecItem = "the image"
	hostItem, poolItem, poolImagePrefix          = "host ", "pool ", "the image of pool "
	poolValuesPrefix                             = "the values field of pool "
	poolShellPrefix                              = "the remoteShell field of pool "
	poolRateLimitPrefix                          = "the downloadRateLimit of pool "
)

// HostItem is the item for the host at an address.
func HostItem(address string) SpecItem { return SpecItem(hostItem + address) }

// PoolImageItem is the item for the image that a pool is pinned to.
func PoolImageItem(pool string) SpecItem { return SpecItem(poolImagePrefix + pool) }

// Host returns the address if the item is a host.
func (i SpecItem) Host() (address string, ok bool) { return strings.CutPrefix(string(i), hostItem) }

// Pool returns the name if the item is a pool or a pool's image, and otherwise "".
func (i SpecItem) Pool() string {
	if name, ok := strings.CutPrefix(strings.TrimPrefix(string(i), "the image of "), poolItem); ok {
		return name
	}
	return ""
}

// IsPool reports whether the item stands for a pool's labels and site.
func (i SpecItem) IsPool() bool { return strings.HasPrefix(string(i), poolItem) }

// IsRemoteShell reports whether the item is a pool's remoteShell.
func (i SpecItem) IsRemoteShell() bool { return strings.HasPrefix(string(i), poolShellPrefix) }

// PoolOfDownloadRateLimit returns the pool if the item is a pool's downloadRateLimit.
func (i SpecItem) PoolOfDownloadRateLimit() (pool string, ok bool) {
	return strings.CutPrefix(string(i), poolRateLimitPrefix)
}

// EditedAfter reports whether a command changed an item after the given generation.
func (r *Record) EditedAfter(item SpecItem, generation int64) bool {
	return len(r.editsAfter(item, generation)) > 0
}

// CommandEdit records that a yurtadm command other than apply, such as join or upgrade, changed an item. An older
// Clusterfile then cannot silently revert the change.
type CommandEdit struct {
	Item       SpecItem `json:"item"`
	Generation int64    `json:"generation"`
	// OldValues holds the previous value, or several if earlier edits were merged into this one. The value of an
	// absent item is "".
	OldValues []string `json:"was"`
}

// maxEditsPerItem is how many edits of one item are stored before the oldest ones are merged.
const maxEditsPerItem = 4

// SpecItemValues returns the value of each item in the record.
func (r *Record) SpecItemValues() map[SpecItem]string {
	items := map[SpecItem]string{imageItem: r.Image.Root.Digest.Hex}
	for _, h := range r.Spec.Hosts {
		items[HostItem(h.Address)] = "in " + h.Pool
	}
	for _, pool := range r.Spec.Pools {
		items[SpecItem(poolItem+pool.Name)] = fmt.Sprint(labels.Set(pool.Labels), " at ", pool.Site)
		if pool.RemoteShell != nil {
			items[SpecItem(poolShellPrefix+pool.Name)] = fmt.Sprint(*pool.RemoteShell)
		}
		if pool.DownloadRateLimit != "" {
			items[SpecItem(poolRateLimitPrefix+pool.Name)] = string(pool.DownloadRateLimit)
		}
		if len(pool.Values) > 0 {
			items[SpecItem(poolValuesPrefix+pool.Name)] = pool.Values.Digest()
		}
	}
	for _, pins := range r.PinnedPools {
		if pins.Image != nil {
			items[SpecItem(poolImagePrefix+pins.Name)] = pins.Image.Root.Digest.Hex
		}
	}
	return items
}

// AdvanceGeneration sets the generation above both r's and old's, and records the source of each change. fileID identifies
// the Clusterfile that requested the changes. It is empty if a command such as join or upgrade requested them.
// Only such a command adds CommandEdits. A Clusterfile that changes an item removes that item's edits.
func (r *Record) AdvanceGeneration(old *Record, fileID string) {
	before, after := old.SpecItemValues(), r.SpecItemValues()
	allItems := maps.Clone(before)
	maps.Copy(allItems, after)
	r.Generation = max(r.Generation, old.Generation) + 1
	r.recordClusterfileChanges(old, fileID)
	earlier := lists.GroupBy(r.CommandEdits, func(e CommandEdit) SpecItem { return e.Item })
	r.CommandEdits = lists.Filter(r.CommandEdits, func(e CommandEdit) bool { return before[e.Item] == after[e.Item] })
	for _, item := range slices.Sorted(maps.Keys(allItems)) {
		if before[item] == after[item] || fileID != "" {
			continue
		}
		edits := slices.Concat(earlier[item], []CommandEdit{{item, r.Generation, []string{before[item]}}})
		if len(edits) > maxEditsPerItem {
			edits[1].OldValues = slices.Concat(edits[0].OldValues, lists.Filter(edits[1].OldValues, func(value string) bool { return !slices.Contains(edits[0].OldValues, value) }))
			edits = edits[1:]
		}
		r.CommandEdits = append(r.CommandEdits, edits...)
	}
}

// editsAfter returns the edits of an item that are newer than a generation, oldest first.
func (r *Record) editsAfter(item SpecItem, after int64) []CommandEdit {
	var edits []CommandEdit
	for _, e := range r.CommandEdits {
		if e.Item == item && e.Generation > after {
			edits = append(edits, e)
		}
	}
	return edits
}

// KeepLaterEdits copies from the stored record the items that a command changed after fileGeneration, and returns
// them. The Clusterfile's value still applies in two cases: the item has not had that value since fileGeneration, so
// the user has edited the file, or the later commands have reverted each other.
func (r *Record) KeepLaterEdits(stored *Record, fileGeneration int64) (kept []SpecItem) {
	fileItems, storedItems := r.SpecItemValues(), stored.SpecItemValues()
	for _, e := range stored.CommandEdits {
		if e.Generation <= fileGeneration || fileItems[e.Item] == storedItems[e.Item] || !slices.Contains(e.OldValues, fileItems[e.Item]) || slices.Contains(kept, e.Item) {
			continue
		}
		if first := stored.editsAfter(e.Item, fileGeneration)[0]; !slices.Equal(first.OldValues, []string{storedItems[e.Item]}) {
			r.copyItem(stored, e.Item)
			kept = append(kept, e.Item)
		}
	}
	r.Spec.Default() // A host that was kept may be in a pool that is missing from the file.
	return kept
}

func (r *Record) copyItem(stored *Record, item SpecItem) {
	if item == imageItem {
		r.Image, r.Spec.Image = stored.Image, stored.Spec.Image
	} else if address, ok := item.Host(); ok {
		switch from, to := FindHost(stored.Spec, address), FindHost(r.Spec, address); {
		case from == nil:
			r.RemoveHosts(func(h clusterfile.Host) bool { return h.Address == address })
		case to == nil:
			r.Spec.Hosts = append(r.Spec.Hosts, *from)
		default:
			to.Pool = from.Pool
		}
	} else if pool, ok := strings.CutPrefix(string(item), poolImagePrefix); ok && stored.Pool(pool) != nil {
		r.SetPinnedVersions(stored.PinnedVersions(pool))
		r.EnsurePool(pool).Image = stored.Pool(pool).Image
	} else if pool, ok := strings.CutPrefix(string(item), poolValuesPrefix); ok && stored.Pool(pool) != nil {
		r.EnsurePool(pool).Values = stored.Pool(pool).Values
	} else if pool, ok := strings.CutPrefix(string(item), poolShellPrefix); ok && stored.Pool(pool) != nil && r.Pool(pool) != nil {
		r.Pool(pool).RemoteShell = stored.Pool(pool).RemoteShell
	} else if pool, ok := strings.CutPrefix(string(item), poolRateLimitPrefix); ok && stored.Pool(pool) != nil && r.Pool(pool) != nil {
		r.Pool(pool).DownloadRateLimit = stored.Pool(pool).DownloadRateLimit
	} else if pool, ok := strings.CutPrefix(string(item), poolItem); ok {
		if from := stored.Pool(pool); from != nil {
			to := r.EnsurePool(pool)
			to.Labels, to.Site, to.Cloud = from.Labels, from.Site, from.Cloud
		} else {
			r.dropPool(pool)
		}
	}
}

// DropMatchedEdits drops the edits of items that now have the same value in the Clusterfile, whose SpecItemValues are
// in file. Without this, a Clusterfile that has no generation could never change those items back.
func (r *Record) DropMatchedEdits(file map[SpecItem]string) {
	storedItems := r.SpecItemValues()
	r.CommandEdits = lists.Filter(r.CommandEdits, func(e CommandEdit) bool { return file[e.Item] != storedItems[e.Item] })
}
