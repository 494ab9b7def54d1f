// Package policy enforces the NetworkPolicy rules of a node's site with nftables, and keeps them for an offline boot.
package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"sync/atomic"
	"time"

	"sigs.k8s.io/knftables"

	"github.com/yurtadm/yurtadm/pkg/internal/netpol/siterules"
	"github.com/yurtadm/yurtadm/pkg/internal/node/condition"
	"github.com/yurtadm/yurtadm/pkg/internal/node/network"
	"github.com/yurtadm/yurtadm/pkg/internal/node/watch"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

const (
	retryInterval = 5 * time.Second
	// receiveTimeout is how long a node may wait for its first rules before that is a problem.
	receiveTimeout = time.Minute
)

// Enforcer implements network.PolicyEnforcer.
type Enforcer struct {
	api                      watch.Client
	stateDir, allocationsDir string
	log                      *slog.Logger
	changed                  chan struct{}

	// rules are the last valid ones, and loadErr is why the saved ones could not be used.
	rules   savedRules
	loadErr error
	// source is nil while there is nothing to enforce.
	source *source
	// isSaved is true if the disk has rules, and applied is what nftables has, if that is known.
	isSaved bool
	applied *siterules.Filter

	problem condition.Problem
	retry   *time.Timer
}

// source is the watch of one ConfigMap.
type source struct {
	name    string
	started time.Time
	stop    func()
	// latest is nil until the API has answered.
	latest atomic.Pointer[received]
}

// NewEnforcer starts from the rules that are saved in stateDir. allocationsDir is the IPAM plugin's.
func NewEnforcer(api watch.Client, stateDir, allocationsDir string, log *slog.Logger) *Enforcer {
	e := &Enforcer{api: api, stateDir: stateDir, allocationsDir: allocationsDir, log: log, changed: make(chan struct{}, 1)}
	e.rules, e.loadErr = loadRules(stateDir)
	return e
}

// Changed implements network.PolicyEnforcer.
func (e *Enforcer) Changed() <-chan struct{} { return e.changed }

func (e *Enforcer) notify() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// Sync implements network.PolicyEnforcer. rewrite is true if others may have changed the nftables table.
func (e *Enforcer) Sync(ctx context.Context, nft knftables.Interface, self network.Node, rewrite bool) {
	if rewrite {
		e.applied = nil
	}
	var problem condition.Problem
	if err := e.receive(ctx, self.PolicyRulesConfigMap); err != nil {
		problem = condition.Problem{Reason: nodeconfig.PolicyRulesUnavailable, Cause: err.Error()}
	}
	var err error
	switch {
	case e.source == nil:
		err = e.remove(ctx, nft)
	case e.rules.Site != nil:
		err = errors.Join(e.apply(ctx, nft, self.PodCIDR), e.save())
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		problem = condition.Problem{Reason: nodeconfig.PolicyRulesNotApplied, Cause: fmt.Sprintf("%.500s", err.Error())}
		if e.retry != nil {
			e.retry.Stop()
		}
		e.retry = time.AfterFunc(retryInterval, e.notify)
	}
	if problem != e.problem && problem.Reason != "" {
		e.log.Error("cannot enforce the current NetworkPolicies", "cause", problem.Cause)
	}
	e.problem = problem
	if err := writeProblem(e.stateDir, problem); err != nil {
		e.log.Warn("cannot record the state of NetworkPolicy enforcement", "cause", err)
	}
}

// receive updates the rules from the ConfigMap that the Node's annotation names. It drops them only when both are gone,
// so that neither a deleted ConfigMap nor a recreated Node opens the pods.
func (e *Enforcer) receive(ctx context.Context, annotation string) error {
	if e.watch(ctx, cmp.Or(annotation, e.rules.Name)); e.source == nil {
		return nil
	}
	switch latest := e.source.latest.Load(); {
	case latest == nil:
	case latest.err != nil:
		return fmt.Errorf("ConfigMap %s/%s: %w", nodeconfig.PolicyNamespace, e.source.name, latest.err)
	case latest.site == nil && annotation == "":
		e.rules, e.loadErr = savedRules{}, nil
		e.watch(ctx, "")
		return nil
	case latest.site != nil && latest.site != e.rules.Site:
		e.rules, e.isSaved, e.loadErr = savedRules{Name: e.source.name, Site: latest.site}, false, nil
	}
	if e.loadErr == nil && e.rules.Name != e.source.name && time.Since(e.source.started) > receiveTimeout {
		return fmt.Errorf("the node has not received the ConfigMap %s/%s", nodeconfig.PolicyNamespace, e.source.name)
	}
	return e.loadErr
}

// watch follows the ConfigMap of that name and the node's pod addresses, or nothing if name is empty.
func (e *Enforcer) watch(ctx context.Context, name string) {
	if e.source != nil && e.source.name != name {
		e.source.stop()
		e.source = nil
	}
	if e.source != nil || name == "" {
		return
	}
	ctx, stop := context.WithCancel(ctx)
	s := &source{name: name, started: time.Now(), stop: stop}
	e.source = s
	go watchRules(ctx, e.api, name, func(latest received) {
		s.latest.Store(&latest)
		e.notify()
	})
	go watchLocalPods(ctx, e.allocationsDir, e.notify)
}

func (e *Enforcer) apply(ctx context.Context, nft knftables.Interface, podCIDR netip.Prefix) error {
	local, err := readLocalPods(e.allocationsDir)
	if err != nil {
		return fmt.Errorf("read the pods' addresses: %w", err)
	}
	filter := e.rules.Site.Resolve(podCIDR, local)
	if e.applied != nil && reflect.DeepEqual(*e.applied, filter) {
		return nil
	}
	tx := nft.NewTransaction()
	replaceChains(tx, filter)
	if err := nft.Run(ctx, tx); err != nil {
		return fmt.Errorf("write the nftables rules: %w", err)
	}
	e.applied = &filter
	return nil
}

func (e *Enforcer) save() error {
	if e.isSaved {
		return nil
	}
	if err := saveRules(e.stateDir, e.rules); err != nil {
		return fmt.Errorf("save the rules for an offline boot: %w", err)
	}
	e.isSaved = true
	return nil
}

func (e *Enforcer) remove(ctx context.Context, nft knftables.Interface) error {
	e.applied, e.loadErr = nil, nil
	if !network.IsChainEmpty(network.NftablesTable, forwardChain) {
		tx := nft.NewTransaction()
		deleteChains(tx)
		if err := nft.Run(ctx, tx); err != nil {
			return fmt.Errorf("remove the nftables rules: %w", err)
		}
	}
	return removeRules(e.stateDir)
}
