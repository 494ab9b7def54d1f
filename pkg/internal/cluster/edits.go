package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
)

// item names one thing in the spec that commands other than apply can change.
type item string

const (
	imageItem                           item = "the image"
	hostItem, poolItem, poolImagePrefix      = "host ", "pool ", "the image of pool "
)

// edit says that a command changed an item, so that a file from before cannot undo that unnoticed.
type edit struct {
	Item       item  `json:"item"`
	Generation int64 `json:"generation"`
	// Was holds the item's earlier values. One that was absent had the value "".
	Was []string `json:"was"`
}

func (r *record) items() map[item]string {
	items := map[item]string{imageItem: r.Image.Root.Digest.Hex}
	for _, h := range r.spec.Hosts {
		items[item(hostItem+h.Address)] = "in " + h.Pool
	}
	for _, pool := range r.spec.Pools {
		items[item(poolItem+pool.Name)] = fmt.Sprint(labels.Set(pool.Labels), " at ", pool.Site)
	}
	for _, pins := range r.Pools {
		if pins.Image != nil {
			items[item(poolImagePrefix+pins.Name)] = pins.Image.Root.Digest.Hex
		}
	}
	return items
}

// advance gives the record its next generation. Unless a file asked for the changes, it notes them.
func (r *record) advance(old *record, byFile bool) {
	before, now := old.items(), r.items()
	both := maps.Clone(before)
	maps.Copy(both, now)
	r.Generation = old.Generation + 1
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if before[name] == now[name] {
			continue
		}
		var was []string
		if earlier := find(r.Edits, func(e *edit) bool { return e.Item == name }); earlier != nil {
			was = filter(earlier.Was, func(value string) bool { return value != now[name] })
		}
		if r.Edits = filter(r.Edits, func(e edit) bool { return e.Item != name }); !byFile {
			r.Edits = append(r.Edits, edit{name, r.Generation, append(was, before[name])})
		}
	}
}

// keepLaterEdits takes over from the stored record whatever a command changed after r's file was
// written, and returns those items. A value that the item never had is the user's wish, and stands.
func (r *record) keepLaterEdits(stored *record, written int64) (kept []item) {
	wants, has := r.items(), stored.items()
	for _, e := range stored.Edits {
		if e.Generation > written && wants[e.Item] != has[e.Item] && slices.Contains(e.Was, wants[e.Item]) {
			r.take(stored, e.Item)
			kept = append(kept, e.Item)
		}
	}
	r.spec.Default() // A host that was kept may be in a pool that the file lacks.
	return kept
}

func (r *record) take(stored *record, name item) {
	if name == imageItem {
		r.Image, r.spec.Image = stored.Image, stored.spec.Image
	} else if address, is := strings.CutPrefix(string(name), hostItem); is {
		switch has, wants := findHost(stored.spec, address), findHost(r.spec, address); {
		case has == nil:
			r.forgetHosts(func(h clusterfile.Host) bool { return h.Address == address })
		case wants == nil:
			r.spec.Hosts = append(r.spec.Hosts, *has)
		default:
			wants.Pool = has.Pool
		}
	} else if pool, is := strings.CutPrefix(string(name), poolImagePrefix); is && stored.pool(pool) != nil {
		r.setPins(stored.pins(pool))
		r.ensurePool(pool).Image = stored.pool(pool).Image
	} else if pool, is := strings.CutPrefix(string(name), poolItem); is {
		if has := stored.pool(pool); has != nil {
			wants := r.ensurePool(pool)
			wants.Labels, wants.Site, wants.Cloud = has.Labels, has.Site, has.Cloud
		} else {
			r.dropPool(pool)
		}
	}
}

// caughtUp drops the edits that a file has come to agree with. Only a file without a generation
// needs that, to be able to change them back.
func (r *record) caughtUp(file map[item]string) {
	has := r.items()
	r.Edits = filter(r.Edits, func(e edit) bool { return file[e.Item] != has[e.Item] })
}
