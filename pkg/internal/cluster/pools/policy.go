package pools

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/poolapps"
	"github.com/yurtadm/yurtadm/pkg/internal/rolloutpolicy"
)

// specPolicy is spec.rollout and pools[].rollout of one spec.
type specPolicy struct {
	cluster rolloutpolicy.Policy
	// byPool has only the pools that set a field.
	byPool map[string]rolloutpolicy.Policy
}

// policyOf returns no policy for a spec that is nil.
func policyOf(spec *clusterfile.Cluster) specPolicy {
	if spec == nil {
		return specPolicy{}
	}
	p := specPolicy{spec.Rollout, map[string]rolloutpolicy.Policy{}}
	for _, pool := range lists.Filter(spec.Pools, func(pool clusterfile.Pool) bool { return !pool.Rollout.IsZero() }) {
		p.byPool[pool.Name] = pool.Rollout
	}
	return p
}

func (p specPolicy) isZero() bool { return p.cluster.IsZero() && len(p.byPool) == 0 }

func (p specPolicy) in(pool string) rolloutpolicy.Policy {
	return p.byPool[pool].WithDefaults(p.cluster)
}

// addTo gives each update its pool's policy, with the flags on top, to be written together with the new version.
func (p specPolicy) addTo(updates []*poolUpdate, pace daemons.Pace) {
	if p.isZero() {
		return
	}
	byPool := map[string]*rolloutpolicy.PoolPolicy{}
	byValue := map[string]*rolloutpolicy.PoolPolicy{} // Updates with the same pointer are written together.
	for _, u := range updates {
		if name := u.pool.Name; byPool[name] == nil {
			policy := &rolloutpolicy.PoolPolicy{Own: pace.AsPolicy().WithDefaults(p.byPool[name]), Cluster: p.cluster}
			byPool[name] = cmp.Or(byValue[policy.String()], policy)
			byValue[policy.String()] = byPool[name]
		}
		u.policy = byPool[u.pool.Name]
	}
}

// policyChange brings daemons and applications from one spec's policy to another's. It replaces no pod.
type policyChange struct {
	from, to specPolicy
	// shipped has the keys of the images' daemons. Others belong to a tool, such as Helm, that would revert an edit.
	shipped []string
	// keepsPaceOfRunningRollouts leaves a rollout that is in progress the waves, soak and budget which its command may have set.
	keepsPaceOfRunningRollouts bool
	// supportsLists is whether the controller supports lists of pools. It matters only for a daemon that is new.
	supportsLists bool
	// onlyPools leaves the strategy that all pools share alone, because the command is for some of them.
	onlyPools bool
}

func newPolicyChange(from *clusterfile.Cluster, desired *state.Desired) (policyChange, error) {
	c := policyChange{from: policyOf(from), to: policyOf(desired.Record.Spec), keepsPaceOfRunningRollouts: true, supportsLists: !render.HasControllerWithoutPoolLists(desired.Image)}
	if c.to.isZero() {
		return c, nil
	}
	all, err := render.ImageDaemons(desired.Image, desired.Record.Spec)
	for _, pinned := range desired.DistinctPinnedImages() {
		ofPool, poolErr := render.ImageDaemons(pinned.Image, desired.Record.Spec)
		all, err = append(all, ofPool...), cmp.Or(err, poolErr)
	}
	c.shipped = lists.Map(all, daemons.Daemon.Key)
	return c, err
}

func (c policyChange) isEmpty() bool { return c.from.isZero() && c.to.isZero() }

func (c policyChange) appliesToDaemon(d daemons.Daemon) bool {
	return d.FollowsRolloutPolicy() || slices.Contains(c.shipped, d.Key())
}

func (c policyChange) in(pool string) rolloutpolicy.PoolPolicy {
	return rolloutpolicy.PoolPolicy{Own: c.to.byPool[pool], Cluster: c.to.cluster, Removed: c.from.in(pool).Without(c.to.in(pool))}
}

// policyDrift is a field that has neither the old nor the new spec's value.
type policyDrift struct {
	component string
	// pool has no name for the strategy that all pools share.
	pool            daemons.Pool
	field, from, to string
	// isKeptForRunningRollout is true if the field is left to a rollout that is in progress.
	isKeptForRunningRollout bool
}

// findDrift returns the fields of actual that differ from those of wanted, except for those that the spec changes.
func (c policyChange) findDrift(component string, pool daemons.Pool, actual, wanted rolloutpolicy.Policy) (drift []policyDrift) {
	if wanted.IsZero() {
		return nil
	}
	actualFields := actual.Fields()
	oldShared, newShared, oldOwn, newOwn := c.from.cluster.Fields(), c.to.cluster.Fields(), c.from.byPool[pool.Name].Fields(), c.to.byPool[pool.Name].Fields()
	// Other waves may have budgets of their own.
	changesWaves := !slices.Equal(c.from.in(pool.Name).Waves, c.to.in(pool.Name).Waves) || !slices.Equal(c.from.cluster.Waves, c.to.cluster.Waves)
	for i, field := range wanted.Fields() {
		isChanged := oldShared[i] != newShared[i] || oldOwn[i] != newOwn[i] || (changesWaves && field.Name == "maxUnavailable")
		if field.Value != "" && field != actualFields[i] && !isChanged {
			drift = append(drift, policyDrift{component: component, pool: pool, field: field.Name, from: cmp.Or(actualFields[i].Value, "none"), to: field.Value})
		}
	}
	return drift
}

// mayKeep reports whether a pool's drift may come from the flags of a rollout that is still in progress, and marks it.
func (c policyChange) mayKeep(pool daemons.Pool, drift []policyDrift, isRolling bool) bool {
	hasNoFlag := func(d policyDrift) bool { return d.field == "window" || d.field == "onFailure" }
	if !c.keepsPaceOfRunningRollouts || !isRolling || len(drift) == 0 || slices.ContainsFunc(drift, hasNoFlag) || c.from.in(pool.Name).String() != c.to.in(pool.Name).String() {
		return false
	}
	for i := range drift {
		drift[i].isKeptForRunningRollout = true
	}
	return true
}

// editDaemon returns the drift that it has found. observed is the daemon with the statuses of all pools.
func (c policyChange) editDaemon(d, observed daemons.Daemon, pools []daemons.Pool) ([]policyDrift, error) {
	drift := c.findDrift(d.Name, daemons.Pool{}, rolloutpolicy.OfSubset(nil, d.Spec.Strategy, c.to.cluster), c.to.cluster)
	if !c.onlyPools {
		// An interrupted apply may have left the default subset exempt from the policy's window.
		d.CloseDefaultWindow()
		if d.SetPolicy(c.to.cluster); c.to.isZero() {
			d.RemovePolicy()
		}
	}
	var edited []daemons.Pool
	for _, pool := range pools {
		policy := c.in(pool.Name)
		if policy.Own.IsZero() && !d.HasPoolSubset(pool) {
			continue
		}
		actual := rolloutpolicy.OfSubset(d.SubsetStrategy(pool), d.Spec.Strategy, policy.Effective())
		ofPool, status := c.findDrift(d.Name, pool, actual, policy.Effective()), observed.SubsetStatus(pool)
		if !c.mayKeep(pool, ofPool, d.SubsetStrategy(pool) != nil && (!observed.IsObserved() || (status != nil && !status.Phase.Complete()))) {
			edited = append(edited, pool)
		}
		drift = append(drift, ofPool...)
	}
	for _, alike := range lists.Partition(edited, func(pool daemons.Pool) string { return c.in(pool.Name).String() }) {
		policy := c.in(alike[0].Name)
		if err := d.EditPools(alike, func(pool daemons.Pool) error {
			d.SetPoolPolicy(pool, policy)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return drift, nil
}

// editApplication returns the drift that it has found.
func (c policyChange) editApplication(application poolapps.Application, pools []daemons.Pool) []policyDrift {
	name, shared := "application "+application.Name, &application.Spec.Strategy
	ofRelease := func(p rolloutpolicy.Policy) rolloutpolicy.Policy {
		p.Waves, p.MaxUnavailable = nil, nil
		return p
	}
	drift := c.findDrift(name, daemons.Pool{}, rolloutpolicy.OfRelease(apps.ReleaseStrategy{}, *shared), ofRelease(c.to.cluster))
	if !c.onlyPools {
		*shared = rolloutpolicy.PoolPolicy{Own: c.to.cluster, Removed: c.from.cluster}.ReleaseStrategy(*shared, apps.ReleaseStrategy{})
	}
	edited, own := false, map[string]apps.ReleaseStrategy{}
	for _, pool := range pools {
		current, policy := application.Settings(pool).Strategy, c.in(pool.Name)
		ofPool := c.findDrift(name, pool, rolloutpolicy.OfRelease(current, *shared), ofRelease(policy.Effective()))
		status := application.SubsetStatus(pool)
		if own[pool.Name] = current; !c.mayKeep(pool, ofPool, current.Soak != nil && (!application.IsObserved(pool) || (status != nil && !status.Phase.Complete()))) {
			own[pool.Name] = policy.ReleaseStrategy(current, *shared)
		}
		drift, edited = append(drift, ofPool...), edited || own[pool.Name] != current
	}
	if edited { // EditPools would also regroup what a user has written.
		application.EditPools(pools, func(pool daemons.Pool, settings *apps.ReleaseSettings) { settings.Strategy = own[pool.Name] })
	}
	return drift
}

// write makes the change in the cluster: in the named pools, or in all if there are none.
func (c policyChange) write(ctx context.Context, s *session.Session, scope Scope, only ...daemons.Pool) error {
	if c.isEmpty() {
		return nil
	}
	snapshot, err := readPoolsAndDaemons(ctx, s, scope)
	if err != nil {
		return err
	}
	if c.onlyPools = len(only) > 0; c.onlyPools {
		snapshot.pools = only
	}
	for _, observed := range lists.Filter(snapshot.clusterDaemons, func(d daemons.Daemon) bool { return c.appliesToDaemon(d) && scope.hasDaemon(d) }) {
		d := daemons.NewReference(observed.Namespace, observed.Name)
		if err := d.Edit(ctx, s.API, func(d daemons.Daemon) error {
			if d.Status.Phase == "" {
				d.AssumePoolListSupport(c.supportsLists)
			}
			_, err := c.editDaemon(d, observed, snapshot.pools)
			return err
		}); err != nil {
			return fmt.Errorf("set the rollout policy of daemon %s: %w", d.Key(), err)
		}
	}
	for _, application := range lists.Filter(snapshot.applications, func(a poolapps.Application) bool { return cmp.Or(scope.Application, a.Name) == a.Name }) {
		if err := application.Edit(ctx, s.API, func(application poolapps.Application) { c.editApplication(application, snapshot.pools) }); err != nil {
			return err
		}
	}
	return nil
}

// restoreRolloutPolicy ends the effect of an upgrade's flags on the fields that the spec sets, in the pools that have finished.
// It also gives a daemon or application that the upgrade has created the policies of the other pools.
func restoreRolloutPolicy(ctx context.Context, s *session.Session, opts UpgradeOptions, pools []daemons.Pool, created []Scope) error {
	hasFlags := !opts.Pace.IsZero() && !opts.NoWait
	if s.StoredRecord == nil || policyOf(s.StoredRecord.Spec).isZero() || (!hasFlags && len(created) == 0) {
		return nil
	}
	// The rollout may have taken days, and the lock was released when it started.
	if err := cmp.Or(s.ReadRecord(ctx), s.RequireRecord()); err != nil {
		return err
	}
	policy := policyOf(s.StoredRecord.Spec)
	c := policyChange{from: policy, to: policy, keepsPaceOfRunningRollouts: true, supportsLists: true}
	for _, scope := range created {
		if err := c.write(ctx, s, scope); err != nil {
			return err
		}
	}
	if !hasFlags {
		return nil
	}
	return c.write(ctx, s, opts.Scope, pools...)
}

// componentsCreatedBy returns the daemons and applications that updates will create.
func componentsCreatedBy(updates []*poolUpdate) (created []Scope) {
	for _, same := range lists.Partition(updates, (*poolUpdate).key) {
		if u := same[0]; u.isApplication() && u.application.UID == "" {
			created = append(created, Scope{Application: u.name()})
		} else if u.isNew {
			created = append(created, Scope{Daemon: u.key()})
		}
	}
	return created
}
