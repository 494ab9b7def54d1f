package cluster

import (
	"context"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Join puts hosts into a pool, which it creates if need be. They get their software from the
// cluster's image store. login is for these hosts alone.
func (c *Cluster) Join(ctx context.Context, pool string, addresses []string, login clusterfile.SSH) error {
	if err := c.needRecord(); err != nil {
		return err
	}
	c.newcomers = map[string]clusterfile.SSH{}
	asked := clusterfile.Cluster{Hosts: controlPlanes(c.record.spec)}
	var hosts []clusterfile.Host
	for _, address := range addresses {
		h := clusterfile.Host{Address: address, Pool: pool, Origin: "--hosts"}
		if known := findHost(c.record.spec, address); known != nil {
			h.SSH = known.SSH
		}
		h.SSH = login.Or(c.login(h))
		hosts, c.newcomers[address] = append(hosts, h), h.SSH
	}
	asked.Hosts = append(asked.Hosts, hosts...)
	asked.Default()
	if err := asked.Validate(); err != nil {
		return err
	}

	planes, err := c.takeControl(ctx)
	if err != nil {
		return err
	}
	// Nodes need the CA, which a kubeconfig of the user's own need not hold.
	if err := c.fetchKubeconfig(ctx, c.record.spec, planes); err != nil {
		return err
	}
	r := &run{Cluster: c, planes: planes, hosts: c.logIn(ctx, hosts), blobs: storeBlobs(planes)}
	if r.image, err = image.Load(ctx, r.blobs, c.record.Image.Root); err != nil {
		return fmt.Errorf("read the image %s from the cluster's store: %w", c.record.Image, err)
	}
	c.record.ensurePool(pool)
	if err := r.admit(ctx); err != nil {
		return err
	}
	changed, err := r.converge(ctx)
	switch {
	case err != nil:
		return err
	case changed:
		c.out.Say(fmt.Sprintf("%s joined pool %s.", ui.Count(len(r.hosts), "node"), pool))
	default:
		c.out.Say(fmt.Sprintf("Pool %s already has %s. Nothing was changed.", pool, ui.Some(addresses)))
	}
	return nil
}
