package retired

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
)

// Result is what to remove, and what stays although no image has it.
type Result struct {
	Daemons          []daemons.Daemon
	PoolApplications []poolapps.Application
	// Applications are cluster-wide. Their objects are in Objects.
	Applications []Application
	// Objects are in the order of their creation.
	Objects []Object
	Kept    []Kept

	// namespaces are undecided until their contents are known.
	namespaces []Object
	// discoveryErr is set if some kinds are unknown, so that no namespace is known to be empty.
	discoveryErr *discovery.ErrGroupDiscoveryFailed
	// versionOverrideImages has the digests of the images that version overrides may have come from.
	versionOverrideImages sets.Set[string]
	// staleEntries are the inventory entries whose object does not exist, or is someone else's now.
	staleEntries sets.Set[entry]
}

// Application is a cluster-wide application. Namespace is that of its Helm release, if it has one.
type Application struct{ Name, Namespace string }

// Object is a live object.
type Object struct {
	*unstructured.Unstructured
	// Application is the application that installed it, if any. It may be one that is still in use.
	Application string
	// IsNamedForPruning is set if the object is removed only because the user has named it.
	IsNamedForPruning bool
}

// ID returns the object's ID.
func (o Object) ID() ID { return idOf(o.Unstructured) }

// IsNamespace reports whether the object is a Namespace.
func (o Object) IsNamespace() bool { return o.ID().groupKind() == namespaceKind }

// Kept is something that no image has, and that stays.
type Kept struct {
	// What is the ID of an object, or describes a daemon or an application.
	What, Reason string
	// CanBeNamedForPruning is set if the user can have it removed by naming it in Options.NamedForPruning.
	CanBeNamedForPruning bool
}

// IsEmpty reports whether there is nothing to remove.
func (r *Result) IsEmpty() bool {
	return len(r.Daemons)+len(r.PoolApplications)+len(r.Applications)+len(r.Objects) == 0
}

// Has reports whether the daemon or per-pool application with that key is to be removed.
func (r *Result) Has(key string) bool {
	return slices.ContainsFunc(r.Daemons, func(d daemons.Daemon) bool { return d.Key() == key }) ||
		slices.ContainsFunc(r.PoolApplications, func(a poolapps.Application) bool { return a.Key() == key })
}

// IsPartOfApplication reports whether an object is removed as part of one of Applications.
func (r *Result) IsPartOfApplication(o Object) bool {
	return !o.IsNamedForPruning && !o.IsNamespace() && slices.ContainsFunc(r.Applications, func(a Application) bool { return a.Name == o.Application })
}

// Unmatched returns the names that no object to be removed has.
func (r *Result) Unmatched(named []Name) []Name {
	return lists.Filter(named, func(name Name) bool {
		return !slices.ContainsFunc(r.Objects, func(o Object) bool { return o.ID().name() == name })
	})
}

// Intersect returns what is also in an earlier result, which the user has confirmed. An object that was created again
// since then is another one.
func (r *Result) Intersect(confirmed *Result) *Result {
	uids := sets.New(lists.Map(confirmed.Objects, Object.GetUID)...)
	uids.Insert(lists.Map(confirmed.Daemons, daemons.Daemon.GetUID)...).Insert(lists.Map(confirmed.PoolApplications, poolapps.Application.GetUID)...)
	return &Result{
		Daemons:          lists.Filter(r.Daemons, func(d daemons.Daemon) bool { return uids.Has(d.UID) }),
		PoolApplications: lists.Filter(r.PoolApplications, func(a poolapps.Application) bool { return uids.Has(a.UID) }),
		Applications:     lists.Filter(r.Applications, func(a Application) bool { return slices.Contains(confirmed.Applications, a) }),
		Objects:          lists.Filter(r.Objects, func(o Object) bool { return uids.Has(o.GetUID()) }),
	}
}

func (r *Result) keep(what, reason string) { r.Kept = append(r.Kept, Kept{What: what, Reason: reason}) }

// addUnlessKept removes an object if there is no reason to keep it, or if the user has named it.
func (r *Result) addUnlessKept(object Object, reason string, named []Name) {
	if object.IsNamedForPruning = reason != ""; object.IsNamedForPruning && !slices.Contains(named, object.ID().name()) {
		r.Kept = append(r.Kept, Kept{object.ID().String(), reason, true})
		return
	}
	r.Objects = append(r.Objects, object)
}
