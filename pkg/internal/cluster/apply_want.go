package cluster

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
)

// want sets the record to what the file asks for, and to what the cluster keeps in spite of the file.
func (a *applier) want(ctx context.Context, asked *clusterfile.Cluster) error {
	if err := a.old.checkFixed(asked, a.local); err != nil {
		return err
	}
	spec := *a.local
	spec.Hosts, spec.Pools = slices.Clone(spec.Hosts), slices.Clone(spec.Pools)
	spec.PodSubnet, spec.ServiceSubnet, spec.DNSDomain = a.old.spec.PodSubnet, a.old.spec.ServiceSubnet, a.old.spec.DNSDomain
	wanted := &record{spec: &spec, resolved: a.old.resolved, stored: a.old.stored}
	wanted.Pools = nil
	key, err := readImageKey(spec.ImageKey)
	if err == nil {
		err = wanted.trust(key, a.replaceKey)
	}
	if err == nil {
		err = a.resolveImages(ctx, wanted)
	}
	if err != nil {
		return err
	}

	a.asWritten = wanted.items()
	for _, kept := range wanted.keepLaterEdits(a.old, asked.Generation) {
		if strings.HasPrefix(string(kept), poolItem) && a.asWritten[kept] == "" {
			continue // No file has to list the pools that tokens are for.
		}
		a.plan.Notes = append(a.plan.Notes, fmt.Sprintf("%s stays as it is: a command changed it after this file was written. yurtadm config export prints the current one.", kept))
	}
	for _, h := range a.old.spec.Hosts {
		if findHost(&spec, h.Address) == nil && !a.Prune {
			spec.Hosts = append(spec.Hosts, h)
			a.plan.Changes = append(a.plan.Changes, Change{Host: h.Address, Action: "remove " + a.old.member(h.Address).Node, Needs: "--prune"})
		}
	}
	wanted.Members = filter(a.old.Members, func(m member) bool { return findHost(&spec, m.Address) != nil })
	if err := a.keepPools(ctx, wanted, asked); err != nil {
		return err
	}
	spec.Default()
	a.record = wanted
	return a.loadImages(ctx)
}

// keepPools keeps each pool that the file lacks as it is, unless it is to be pruned and will be empty.
func (a *applier) keepPools(ctx context.Context, wanted *record, asked *clusterfile.Cluster) error {
	for _, pool := range a.old.spec.Pools {
		if listed := wanted.pool(pool.Name); listed != nil {
			if !slices.ContainsFunc(asked.Pools, func(p clusterfile.Pool) bool { return p.Name == pool.Name }) {
				listed.Cloud = pool.Cloud // Only its hosts name it.
			}
			if !slices.ContainsFunc(a.local.Hosts, func(h clusterfile.Host) bool { return h.Pool == pool.Name }) && a.inFile(pool.Name) == nil {
				*listed = pool
				wanted.setPins(a.old.pins(pool.Name))
			}
			continue
		}
		nodes, err := a.poolNodes(ctx, pool.Name)
		if err != nil {
			return err
		}
		stays := !a.Prune
		for _, node := range nodes {
			listed := a.old.hostOf(node.Name)
			stays = stays || listed == nil || findHost(wanted.spec, listed.Address) != nil && findHost(wanted.spec, listed.Address).Pool == pool.Name
		}
		if stays {
			wanted.spec.Pools = append(wanted.spec.Pools, pool)
			wanted.setPins(a.old.pins(pool.Name))
		}
	}
	return nil
}

func (a *applier) inFile(pool string) *clusterfile.Pool {
	return find(a.local.Pools, func(p *clusterfile.Pool) bool { return p.Name == pool })
}

// resolveImages finds the digests that the file's names stand for.
func (a *applier) resolveImages(ctx context.Context, wanted *record) (err error) {
	if wanted.spec.Image != "" {
		if wanted.Image, err = a.resolve(ctx, wanted.spec.Image, a.old.spec.Image, &a.old.Image); err != nil {
			return err
		}
	}
	for _, pool := range wanted.spec.Pools {
		pins, named := a.old.pins(pool.Name), ""
		if listed := a.old.pool(pool.Name); listed != nil {
			named = listed.Image
		}
		var ref *imageRef
		if pool.Image != "" {
			resolved, err := a.resolve(ctx, pool.Image, named, pins.Image)
			if err != nil {
				return fmt.Errorf("pool %s: %w", pool.Name, err)
			}
			ref = &resolved
		}
		if !ref.same(pins.Image) {
			pins = poolRecord{Name: pool.Name, Image: ref}
		}
		wanted.setPins(pins)
	}
	return nil
}

func (r *imageRef) same(other *imageRef) bool {
	return r == other || r != nil && other != nil && r.Root.Digest == other.Root.Digest
}

// resolve takes an image that cannot be read to be the recorded one of that name: a second operator
// has the Clusterfile, but need not have the archive.
func (a *applier) resolve(ctx context.Context, name, recordedName string, recorded *imageRef) (imageRef, error) {
	found, err := source.Peek(ctx, name, source.Options{Base: lazyStore{a.Cluster}})
	if err != nil {
		if recorded != nil && filepath.Base(name) == filepath.Base(recordedName) && (name == recordedName || source.LooksLikePath(name)) && !isFile(name) {
			return *recorded, nil
		}
		return imageRef{}, err
	}
	defer found.Close()
	if ref := refOf(found.Image); !ref.same(recorded) {
		return ref, nil
	}
	return *recorded, nil
}

// loadImages reads the images that the cluster has from its store, and checks new ones whole.
func (a *applier) loadImages(ctx context.Context) (err error) {
	store := storeBlobs(filter(reached(a.logIn(ctx, controlPlanes(a.old.spec))), func(m *machine) bool { return m.claimed }))
	load := func(name string, ref, recorded *imageRef) (*source.Cluster, error) {
		if ref.same(recorded) {
			img, err := image.Load(ctx, store, ref.Root)
			if err != nil {
				return nil, fmt.Errorf("read the image %s from the cluster's store: %w", ref, err)
			}
			return &source.Cluster{Image: img, Blobs: store}, nil
		}
		img, err := a.openImage(ctx, name, source.Options{Key: a.record.imageKey(), Base: store})
		if err == nil {
			a.fresh = append(a.fresh, img)
		}
		return img, err
	}
	base, err := load("", &a.old.Image, &a.old.Image)
	if err != nil {
		return err
	}
	if a.oldImage = base.Image; a.upgrading() {
		if base, err = load(a.record.spec.Image, &a.record.Image, nil); err != nil {
			return err
		}
	}
	a.image, a.blobs, a.pinned = base.Image, base.Blobs, map[string]*source.Cluster{}
	if under := a.old.Upgrading; under != nil && !under.same(&a.record.Image) {
		return fmt.Errorf("the cluster is half-way to the image %s. Nothing was changed.\n"+
			"finish that with this image, or go back with yurtadm restore and the backup that the upgrade took", under)
	}
	for _, pins := range a.record.Pools {
		if pins.Image == nil {
			continue
		}
		img, err := load(a.record.pool(pins.Name).Image, pins.Image, a.old.pins(pins.Name).Image)
		if err == nil {
			err = checkSkew(a.image.Kubernetes, img.Image)
		}
		if err != nil {
			return fmt.Errorf("pool %s: %w", pins.Name, err)
		}
		a.pinned[pins.Name] = img
	}
	return checkInstallable(a.image)
}

func (a *applier) upgrading() bool { return !a.record.Image.same(&a.old.Image) }

// checkFixed refuses a change to what cannot change. asked is what the user wrote, in which a range
// that is left out means the cluster's own; spec has its defaults.
func (r *record) checkFixed(asked, spec *clusterfile.Cluster) error {
	problems := r.compareRanges(asked)
	sameRange := *spec
	if sameRange.PodSubnet = r.spec.PodSubnet; nodeCapacity(&sameRange) != nodeCapacity(r.spec) {
		problems = append(problems, problem{"node-cidr-mask-size", "would change the size of each node's share of the pod range"})
	}
	if has, wants := etcdFolder(r.spec), etcdFolder(spec); has != wants {
		problems = append(problems, problem{"etcd's dataDir", fmt.Sprintf("is %s, not %s", has, wants)})
	}
	for _, h := range spec.Hosts {
		if has := findHost(r.spec, h.Address); has != nil && has.ControlPlane != h.ControlPlane {
			problems = append(problems, problem{h.Address, fmt.Sprintf("cannot change its role (%s)\nremove it with one apply, and add it with the next", h.Origin)})
		}
	}
	for _, pool := range asked.Pools {
		if has := r.pool(pool.Name); has != nil && has.Cloud != pool.Cloud {
			problems = append(problems, problem{"pool " + pool.Name, fmt.Sprintf("cannot change its type (%s)", pool.Origin)})
		}
	}
	if len(problems) > 0 {
		return &hostProblems{"These settings of a cluster cannot change. Nothing was changed.", problems}
	}
	return nil
}
