package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
)

// createMissing is a step that creates objects. One that is there is left alone: by now it may be
// the user's, or a pool's.
func (c *Cluster) createMissing(name string, on []*machine, objects func() (kube.Objects, error)) *step {
	var missing kube.Objects
	return &step{
		Name: name, On: on,
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			all, err := objects()
			if err == nil {
				missing, err = c.api.Missing(ctx, all)
			}
			return len(missing) == 0, err
		},
		Do: func(ctx context.Context, _ *machine) error { return c.api.ApplyAll(ctx, missing) },
	}
}

func (r *run) installAddons(planes []*machine) *step {
	return r.createMissing("install the daemon controller and daemons", onceFor(planes), func() (kube.Objects, error) {
		proxy, proxyErr := kubeProxyConfig(r.record.spec)
		settings, settingsErr := r.api.Untyped(networkConfig(r.record.spec), dnsService(r.record.spec), proxy, removedNodes())
		manifests := slices.Clone(r.image.Manifests)
		for _, pool := range slices.Sorted(maps.Keys(r.pinned)) {
			manifests = append(manifests, r.pinned[pool].Image.Manifests...)
		}
		daemons, daemonsErr := daemonsOf(r.image, r.record.spec)
		addons, addonsErr := decodeManifests(append(manifests, daemons...))
		return append(settings, addons...), errors.Join(proxyErr, settingsErr, daemonsErr, addonsErr)
	})
}

func (r *run) createPools() *step {
	return r.createMissing("create pools", wholeCluster(), func() (kube.Objects, error) {
		var pools []client.Object
		for _, pool := range r.record.spec.Pools {
			pools = append(pools, newNodePool(pool))
		}
		return r.api.Untyped(pools...)
	})
}

// pinPools gives pools that have an image of their own its daemons, before their nodes register.
func (r *run) pinPools() *step {
	var moves []*move
	return &step{
		Name: "pin pools to their images", On: wholeCluster(),
		Done: func(ctx context.Context, _ *machine) (bool, error) {
			for _, pool := range slices.Sorted(maps.Keys(r.pinned)) {
				planned, err := r.planMoves(ctx, pool, Upgrade{}, r.pinned[pool].Image)
				if err != nil {
					return false, err
				}
				movedSince := r.record.pins(pool).Daemons
				moves = append(moves, filter(planned, func(m *move) bool { return m.differs && !slices.Contains(movedSince, m.name()) })...)
			}
			return len(moves) == 0, nil
		},
		Do: func(ctx context.Context, _ *machine) error { return r.startMoves(ctx, moves) },
	}
}

func decodeManifests(manifests []image.Manifest) (kube.Objects, error) {
	var all kube.Objects
	seen := map[string]bool{}
	for _, manifest := range manifests {
		objects, err := kube.Decode(manifest.YAML)
		if err != nil {
			return nil, fmt.Errorf("the image's manifest %s: %w", manifest.Name, err)
		}
		for _, object := range objects {
			// Of two images that hold one object, the first wins.
			if id := object.GroupVersionKind().GroupKind().String() + " " + client.ObjectKeyFromObject(object).String(); !seen[id] {
				seen[id], all = true, append(all, object)
			}
		}
	}
	return all, nil
}
