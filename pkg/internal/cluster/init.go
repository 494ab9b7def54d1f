package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Init makes the cluster that asked describes, or finishes an earlier try. On a cluster that is
// there it adds the nodes and pools that are new, and refuses any other difference. The
// preflight checks that ignore names only warn.
func Init(ctx context.Context, home Home, asked *clusterfile.Cluster, ignore []string, out *ui.Progress) error {
	c, err := describe(home, asked, out)
	if err != nil {
		return err
	}
	defer c.Close()
	r, err := c.planInit(ctx, asked, ignore)
	if err != nil {
		return err
	}
	return r.found(ctx)
}

// describe returns a view of the cluster that asked describes, which may not be there yet.
func describe(home Home, asked *clusterfile.Cluster, out *ui.Progress) (*Cluster, error) {
	spec := *asked
	spec.Hosts, spec.Pools = slices.Clone(spec.Hosts), slices.Clone(spec.Pools)
	spec.Default()
	return &Cluster{home: home, out: out, local: &spec, byFile: asked.Origin != ""}, errors.Join(spec.Validate(), home.checkFree(&spec))
}

func (r *run) found(ctx context.Context) error {
	c, out := r.Cluster, r.out
	changed, err := r.converge(ctx)
	if err != nil {
		return err
	}
	name, size := c.record.spec.Name, ui.Count(len(c.record.Members), "host")
	if changed {
		out.Say(fmt.Sprintf("Cluster %s is ready: %s, Kubernetes %s.", name, size, r.image.Kubernetes))
	} else {
		out.Say(fmt.Sprintf("Cluster %s is already there, with %s. Nothing was changed.", name, size))
	}
	out.Say(fmt.Sprintf("Its pod range %s holds %s.", c.record.spec.PodSubnet, ui.Count(nodeCapacity(c.record.spec), "node")))
	return nil
}

func (c *Cluster) planInit(ctx context.Context, asked *clusterfile.Cluster, ignore []string) (*run, error) {
	key, err := readImageKey(c.local.ImageKey)
	if err != nil {
		return nil, err
	}
	base, err := c.openImage(ctx, c.local.Image, source.Options{Key: key})
	if err != nil {
		return nil, err
	}
	if err := checkInstallable(base.Image); err != nil {
		return nil, err
	}
	r := &run{Cluster: c, image: base.Image, blobs: base.Blobs, pinned: map[string]*source.Cluster{}, options: NodeOptions{Ignore: ignore}}
	for _, pool := range c.local.Pools {
		if pool.Image == "" {
			continue
		}
		if r.pinned[pool.Name], err = c.openImage(ctx, pool.Image, source.Options{Key: key}); err == nil {
			err = checkSkew(base.Image.Kubernetes, r.pinned[pool.Name].Image)
		}
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", pool.Name, err)
		}
	}

	r.hosts = c.logIn(ctx, c.local.Hosts)
	planes := planesOf(r.hosts)
	if err := c.lock(ctx, planes); err != nil {
		return nil, err
	}
	if err := c.findRecord(ctx, planes); err != nil {
		return nil, err
	}
	if c.record == nil {
		bare := *c.local
		bare.Hosts, bare.Pools = controlPlanes(c.local), nil
		c.record = newRecord(&bare, base.Image)
	} else if err := c.record.checkSame(asked, c.local, base.Image); err != nil {
		return nil, err
	}
	c.record.takeCorrections(asked)
	if !r.founding() {
		if err := checkQuorum(planes); err != nil {
			return nil, err
		}
	}

	r.addPools()
	r.planes = planes
	if err := r.admit(ctx); err != nil {
		return nil, err
	}
	r.planes = planesOf(r.hosts)
	images := []*source.Cluster{base}
	for _, pool := range c.local.Pools {
		if img := r.pinned[pool.Name]; img != nil {
			images = append(images, img)
		}
	}
	if err := c.record.trust(key, false, images...); err != nil {
		return nil, err
	}
	if err := r.planApplications(ctx); err != nil {
		return nil, err
	}
	r.delivery, err = planDelivery(ctx, r.planes, clusterImages(images...))
	return r, err
}

func (c *Cluster) openImage(ctx context.Context, ref string, options source.Options) (*source.Cluster, error) {
	img, err := source.Open(ctx, ref, options)
	if err != nil {
		return nil, err
	}
	c.closers = append(c.closers, func() { img.Close() })
	return img, nil
}

// addPools records the pools of the operator's file that are new. One that is there keeps its
// image, so that an old file never undoes an upgrade.
func (r *run) addPools() {
	for _, pool := range r.local.Pools {
		img := r.pinned[pool.Name]
		if r.record.pool(pool.Name) == nil {
			r.record.spec.Pools = append(r.record.spec.Pools, pool)
			if img != nil {
				r.record.setPins(poolRecord{Name: pool.Name, Image: new(refOf(img.Image))})
			}
		}
		if has := r.record.pins(pool.Name).Image; img != nil && (has == nil || has.Root.Digest != img.Image.Root.Digest) {
			r.out.Warn(fmt.Sprintf("pool %s keeps its versions; yurtadm upgrade --pool %[1]s moves it to %s", pool.Name, img.Image.Name))
			delete(r.pinned, pool.Name)
		}
	}
}
