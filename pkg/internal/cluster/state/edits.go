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

// Item names one thing in the spec that commands other than apply can change.
type Item string

const (
	imageItem                           Item = "the image"
	hostItem, poolItem, poolImagePrefix      = "host ", "pool ", "the image of pool "
)

// HostItem is the item for the host at an address.
func HostItem(address string) Item { return Item(hostItem + address) }

// Host returns the address of the host that an item is about, if it is about one.
func (i Item) Host() (address string, is bool) { return strings.CutPrefix(string(i), hostItem) }

// IsPool reports whether an item is about a pool's labels and site.
func (i Item) IsPool() bool { return strings.HasPrefix(string(i), poolItem) }

// EditedAfter reports whether a command changed an item after the record had that generation.
func (r *Record) EditedAfter(name Item, generation int64) bool {
	return len(r.editsOf(name, generation)) > 0
}

// Edit says that a command changed an item, so that a file from before cannot undo that unnoticed.
type Edit struct {
	Item       Item  `json:"item"`
	Generation int64 `json:"generation"`
	// Was holds the item's value before, or several if earlier edits are merged into this one. An item
	// that was absent had the value "".
	Was []string `json:"was"`
}

// keptEdits is how many edits of one item stay apart.
const keptEdits = 4

// Items returns the value of each item that the record has.
func (r *Record) Items() map[Item]string {
	items := map[Item]string{imageItem: r.Image.Root.Digest.Hex}
	for _, h := range r.Spec.Hosts {
		items[HostItem(h.Address)] = "in " + h.Pool
	}
	for _, pool := range r.Spec.Pools {
		items[Item(poolItem+pool.Name)] = fmt.Sprint(labels.Set(pool.Labels), " at ", pool.Site)
	}
	for _, pins := range r.Pools {
		if pins.Image != nil {
			items[Item(poolImagePrefix+pins.Name)] = pins.Image.Root.Digest.Hex
		}
	}
	return items
}

// Advance gives the record a generation above its own and old's, and notes who changed what. file
// identifies the Clusterfile that asked for the changes, and is empty for a command.
func (r *Record) Advance(old *Record, file string) {
	before, now := old.Items(), r.Items()
	both := maps.Clone(before)
	maps.Copy(both, now)
	r.Generation = max(r.Generation, old.Generation) + 1
	r.noteFileChanges(old, file)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if before[name] == now[name] {
			continue
		}
		edits := append(r.editsOf(name, 0), Edit{name, r.Generation, []string{before[name]}})
		if len(edits) > keptEdits {
			edits[1].Was = slices.Concat(edits[0].Was, lists.Filter(edits[1].Was, func(value string) bool { return !slices.Contains(edits[0].Was, value) }))
			edits = edits[1:]
		}
		if r.Edits = lists.Filter(r.Edits, func(e Edit) bool { return e.Item != name }); file == "" {
			r.Edits = append(r.Edits, edits...)
		}
	}
}

// editsOf returns the edits of an item that came after a generation, oldest first.
func (r *Record) editsOf(name Item, after int64) []Edit {
	var edits []Edit
	for _, e := range r.Edits {
		if e.Item == name && e.Generation > after {
			edits = append(edits, e)
		}
	}
	return edits
}

// KeepLaterEdits takes over from the stored record whatever a command changed after r's file was
// written, and returns those items. The file's value stands if the item has not had it since, or if
// the commands have cancelled each other out.
func (r *Record) KeepLaterEdits(stored *Record, written int64) (kept []Item) {
	wants, has := r.Items(), stored.Items()
	for _, e := range stored.Edits {
		if e.Generation <= written || wants[e.Item] == has[e.Item] || !slices.Contains(e.Was, wants[e.Item]) || slices.Contains(kept, e.Item) {
			continue
		}
		if first := stored.editsOf(e.Item, written)[0]; !slices.Equal(first.Was, []string{has[e.Item]}) {
			r.copyItem(stored, e.Item)
			kept = append(kept, e.Item)
		}
	}
	r.Spec.Default() // A host that was kept may be in a pool that the file lacks.
	return kept
}

func (r *Record) copyItem(stored *Record, name Item) {
	if name == imageItem {
		r.Image, r.Spec.Image = stored.Image, stored.Spec.Image
	} else if address, is := name.Host(); is {
		switch has, wants := FindHost(stored.Spec, address), FindHost(r.Spec, address); {
		case has == nil:
			r.ForgetHosts(func(h clusterfile.Host) bool { return h.Address == address })
		case wants == nil:
			r.Spec.Hosts = append(r.Spec.Hosts, *has)
		default:
			wants.Pool = has.Pool
		}
	} else if pool, is := strings.CutPrefix(string(name), poolImagePrefix); is && stored.Pool(pool) != nil {
		r.SetPins(stored.Pins(pool))
		r.EnsurePool(pool).Image = stored.Pool(pool).Image
	} else if pool, is := strings.CutPrefix(string(name), poolItem); is {
		if has := stored.Pool(pool); has != nil {
			wants := r.EnsurePool(pool)
			wants.Labels, wants.Site, wants.Cloud = has.Labels, has.Site, has.Cloud
		} else {
			r.dropPool(pool)
		}
	}
}

// DropMatchedEdits drops the edits that a file has come to agree with. Only a file without a generation
// needs that, to be able to change them back.
func (r *Record) DropMatchedEdits(file map[Item]string) {
	has := r.Items()
	r.Edits = lists.Filter(r.Edits, func(e Edit) bool { return file[e.Item] != has[e.Item] })
}
