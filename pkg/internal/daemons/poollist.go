package daemons

import (
	"fmt"
	"maps"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// A pool list is an entry of spec.subsets that has the field pools. It stores the patch and the strategy of many pools
// once. Every other edit in this package changes one pool, which first gets an entry of its own. EditPools applies such
// an edit to one pool of a list, and then puts all the pools into the list that has the result.

// MaxSubsetsWithoutLists is how many entries a daemon gets before pools are listed. Up to there, each pool has an
// entry of its own name, which is easier to read and to edit by hand.
const MaxSubsetsWithoutLists = 32

func isListedPool(subset string) bool {
	_, listed := apps.ListedPoolOf(subset)
	return listed
}

func (d Daemon) isListed(pool Pool) bool { return len(d.subsetEntry(pool).Pools) > 0 }

// HasPoolLists reports whether any pool is listed.
func (d Daemon) HasPoolLists() bool {
	return slices.ContainsFunc(d.Spec.Subsets, func(entry apps.Subset) bool { return len(entry.Pools) > 0 })
}

// annotationKey returns the name under which annotations store a pool's unedited template and saved patch. The pools
// of a list share them.
func (d Daemon) annotationKey(pool Pool) string {
	if entry := d.subsetEntry(pool); len(entry.Pools) > 0 {
		return listKey(entry.Name)
	}
	return pool.Name
}

func listKey(name string) string { return "subset/" + name }

// PoolClass is equal for pools that a daemon treats alike, so that an edit has the same result for each.
type PoolClass struct {
	daemon, entry    string
	updatedByYurtadm bool
}

// ClassOf returns a pool's class.
func (d Daemon) ClassOf(pool Pool) PoolClass {
	return PoolClass{d.Key(), d.subsetEntry(pool).Name, d.WasUpdatedByYurtadm(pool)}
}

// EditPools makes the same edit for many pools. It may call edit for only one pool of each class.
func (d Daemon) EditPools(pools []Pool, edit func(Pool) error) error {
	needed := len(d.Spec.Subsets) + len(lists.Filter(pools, func(pool Pool) bool { return !d.HasPoolSubset(pool) }))
	useLists := d.HasPoolLists() || (d.SupportsPoolLists() && needed > MaxSubsetsWithoutLists)
	for _, class := range lists.Partition(pools, d.ClassOf) {
		// The controller carries a pool's history over to a list only from an entry of the pool's own name.
		if entry := d.subsetEntry(class[0]); useLists && (entry.Pool == "" || (entry.Name == entry.Pool && entry.PoolSelector == nil)) {
			if err := d.editClass(class, edit); err != nil {
				return err
			}
			continue
		}
		for _, pool := range class {
			if err := edit(pool); err != nil {
				return err
			}
			if len(d.Spec.Subsets) > apps.MaxSubsets && !useLists {
				return fmt.Errorf("the cluster's daemon controller supports at most %d pools with their own rollout\n"+
					"upgrade the cluster to an image from this yurtadm version", apps.MaxSubsets)
			}
		}
	}
	if len(d.Spec.Subsets) > apps.MaxSubsets {
		return fmt.Errorf("the pools would have more than %d different versions, patches or strategies\n"+
			"upgrade some of them to a common version first", apps.MaxSubsets)
	}
	return nil
}

func (d Daemon) editClass(class []Pool, edit func(Pool) error) error {
	first := class[0]
	spec, annotations, before, lastUpdate := d.Spec.DeepCopy(), maps.Clone(d.Annotations), d.settingsOf(first), d.LastUpdate(first)
	if err := edit(first); err != nil {
		return err
	}
	update := d.LastUpdate(first)
	if d.settingsOf(first).equal(before) && update.equal(lastUpdate) {
		spec.Template = d.Spec.Template // BaseTemplate points to it.
		d.Spec, d.Annotations = *spec, annotations
		return nil
	}

	names := sets.New(lists.Map(class, func(pool Pool) string { return pool.Name })...)
	d.EnsurePoolSubset(first)
	d.removeFromLists(names)
	after, at := d.settingsOf(first), d.subsetIndex(first)
	d.Spec.Subsets = slices.Delete(d.Spec.Subsets, at, at+1)
	d.storeAnnotations(first.Name, poolSettings{})
	d.addToList(names, after, at)

	if delete(d.Annotations, updatedAtPrefix+first.Name); update.equal(lastUpdate) {
		names = sets.New(first.Name) // The others keep their own times.
	}
	d.storeListedUpdate(names, update)
	return nil
}

// poolSettings is what the pools of a list have in common.
type poolSettings struct {
	// subset has no name, and no field that selects nodes.
	subset apps.Subset
	// namesPools is false if the entry does not name the pool, which then shares the subset and its budget.
	namesPools bool
	unedited   *corev1.PodTemplateSpec
	savedPatch *runtime.RawExtension // the user's patch, which Freeze has replaced
}

func (d Daemon) settingsOf(pool Pool) poolSettings {
	return d.settingsOfEntry(d.subsetEntry(pool), d.annotationKey(pool))
}

func (d Daemon) settingsOfEntry(entry *apps.Subset, key string) poolSettings {
	subset := apps.Subset{Patch: entry.Patch, Paused: entry.Paused, PoolRollout: entry.PoolRollout, Strategy: entry.Strategy}
	return poolSettings{*subset.DeepCopy(), len(entry.NamedPools()) > 0, d.storedUneditedTemplate(key), d.storedSavedPatch(key)}
}

func (s poolSettings) equal(other poolSettings) bool {
	sameUnedited := s.unedited == other.unedited || (s.unedited != nil && other.unedited != nil && SameTemplate(s.unedited, other.unedited))
	return s.namesPools == other.namesPools && sameSubsetSettings(&s.subset, &other.subset) &&
		samePatch(s.savedPatch, other.savedPatch) && sameUnedited
}

func sameSubsetSettings(a, b *apps.Subset) bool {
	return a.Paused == b.Paused && a.PoolRollout == b.PoolRollout && equality.Semantic.DeepEqual(a.Strategy, b.Strategy) && samePatch(a.Patch, b.Patch)
}

// samePatch ignores the order of keys, which the API server changes.
func samePatch(a, b *runtime.RawExtension) bool {
	return a == b || (a != nil && b != nil && jsonpatch.Equal(a.Raw, b.Raw))
}

func (d Daemon) storeAnnotations(key string, settings poolSettings) {
	d.storeUneditedTemplate(key, settings.unedited)
	d.storeSavedPatch(key, settings.savedPatch)
}

// addToList adds pools to the list with these settings, or creates it at that index. It uses only a list that is
// equivalent to that position: no entry between them can match a node of these pools.
func (d Daemon) addToList(names sets.Set[string], settings poolSettings, at int) {
	isUnrelated := func(entry *apps.Subset) bool {
		return entry.Name == apps.DefaultSubset || len(entry.Pools) > 0 || (entry.Pool != "" && !names.Has(entry.Pool))
	}
	from := at
	for from > 0 && isUnrelated(&d.Spec.Subsets[from-1]) {
		from--
	}
	for i := from; i < len(d.Spec.Subsets) && isUnrelated(&d.Spec.Subsets[i]); i++ {
		entry := &d.Spec.Subsets[i]
		if len(entry.Pools) > 0 && sameSubsetSettings(entry, &settings.subset) && d.settingsOfEntry(entry, listKey(entry.Name)).equal(settings) {
			entry.Pools = sets.List(names.Clone().Insert(entry.Pools...))
			return
		}
	}
	list := settings.subset
	list.Name, list.Pools = d.unusedSubsetName("pool-list"), sets.List(names)
	d.Spec.Subsets = slices.Insert(d.Spec.Subsets, at, list)
	d.storeAnnotations(listKey(list.Name), settings)
}

// removeFromLists also removes a list that becomes empty.
func (d Daemon) removeFromLists(names sets.Set[string]) {
	var kept []apps.Subset
	for _, entry := range d.Spec.Subsets {
		isList := len(entry.Pools) > 0
		if entry.Pools = slices.DeleteFunc(entry.Pools, names.Has); isList && len(entry.Pools) == 0 {
			d.storeAnnotations(listKey(entry.Name), poolSettings{})
		} else {
			kept = append(kept, entry)
		}
	}
	d.Spec.Subsets = kept
}

// moveOutOfList gives a listed pool an entry of its own, with the settings of its list.
func (d Daemon) moveOutOfList(pool Pool) {
	if !d.isListed(pool) {
		return
	}
	settings, update, name := d.settingsOf(pool), d.LastUpdate(pool), sets.New(pool.Name)
	d.insertPoolSubset(pool)
	d.removeFromLists(name)
	d.storeAnnotations(pool.Name, settings)
	if d.storeListedUpdate(name, Update{}); !update.At.IsZero() {
		d.SetLastUpdate(pool, update)
	}
}
