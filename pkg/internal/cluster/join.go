package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Join puts hosts into a pool over SSH, and creates the pool if need be, in a site if one is named.
// They get their software from the cluster's image store. login is for these hosts alone.
func (c *Cluster) Join(ctx context.Context, addresses []string, site string, options NodeOptions, login clusterfile.SSH) error {
	if err := c.needRecord(); err != nil {
		return err
	}
	if options.Name != "" && len(addresses) > 1 {
		return errors.New("--node-name can name only one host\njoin them one by one")
	}
	c.newcomers = map[string]clusterfile.SSH{}
	asked := clusterfile.Cluster{Hosts: controlPlanes(c.record.spec), Pools: []clusterfile.Pool{{Name: options.Pool, Site: site, Origin: "--site"}}}
	var hosts []clusterfile.Host
	for _, address := range addresses {
		h := clusterfile.Host{Address: address, Pool: options.Pool, Labels: options.Labels, Origin: "--hosts"}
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
	r := &run{Cluster: c, planes: planes, hosts: c.logIn(ctx, hosts), blobs: storeBlobs(planes), options: options}
	if r.image, err = image.Load(ctx, r.blobs, c.record.Image.Root); err != nil {
		return fmt.Errorf("read the image %s from the cluster's store: %w", c.record.Image, err)
	}
	if known := c.record.pool(options.Pool); known == nil {
		c.record.spec.Pools = append(c.record.spec.Pools, clusterfile.Pool{Name: options.Pool, Site: site, Cloud: options.Type == Cloud})
	} else if site != "" && site != known.Site {
		return otherSite(known.Name, site)
	}
	if err := r.admit(ctx); err != nil {
		return err
	}
	changed, err := r.converge(ctx)
	switch {
	case err != nil:
		return err
	case changed:
		c.out.Say(fmt.Sprintf("%s joined pool %s.", ui.Count(len(r.hosts), "node"), options.Pool))
	default:
		c.out.Say(fmt.Sprintf("Pool %s already has %s. Nothing was changed.", options.Pool, ui.Some(addresses)))
	}
	return nil
}
