package provision

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/failure"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/image/source"
	"github.com/yurtadm/yurtadm/pkg/internal/release"
)

// ApplyOptions settles what a host is to be. One that has been set up stays what it is.
func ApplyOptions(ctx context.Context, o state.NodeOptions, h *session.Host, cloudPool bool) error {
	if err := inspectRuntime(ctx, h, o.CRISocket); err != nil {
		return err
	}
	if h.Want.KeepPlugins = o.KeepPlugins; h.Has.Config != nil {
		if o.Name != "" && o.Name != h.Name() || o.Type != "" && o.Type != h.Type() {
			return failure.Refuse(fmt.Sprintf("%s is set up as the %s node %s", h.Address, h.Type(), h.Name()), "to make it another, run yurtadm reset first")
		}
		return nil
	}
	if o.Type == state.Edge && cloudPool {
		return failure.Refuse("pool "+h.Pool+" is for cloud nodes", "leave out --node-type, or choose another pool")
	}
	h.Want.Name = cmp.Or(o.Name, h.Want.Name)
	h.Want.Edge = h.Pool != "" && !cloudPool && o.Type != state.Cloud
	if o.CRISocket == "" {
		return nil
	}
	listens, err := host.Holds(ctx, h.Conn, `[ -S "$1" ]`, o.CRISocket)
	switch {
	case listens:
		h.Want.CRISocket = "unix://" + o.CRISocket
	case err == nil && o.CRISocket != strings.TrimPrefix(state.CRISocket, "unix://"): // At that path we put our own.
		return failure.Refuse(fmt.Sprintf("%s has no socket %s", h.Address, o.CRISocket), "start that runtime, or leave out --cri-socket to get the image's containerd")
	}
	return err
}

// Equip settles what each host is to be, and which files it gets. pinning has the images that this run
// brings to their pools. Other nodes get what their pool runs.
func (b Builder) Equip(ctx context.Context, hosts []*session.Host, options state.NodeOptions, pinning map[string]*source.Cluster) error {
	type group struct {
		role image.Role
		pool string
	}
	offers := map[group]release.Offer{}
	for _, h := range session.Reached(hosts) {
		role, pool := image.Nodes, clusterfile.Pool{}
		if h.ControlPlane {
			role = image.ControlPlanes
		} else if h.Pool != "" {
			pool = *b.Desired.Record.Pool(h.Pool)
		}
		offer, known := offers[group{role, pool.Name}]
		if !known {
			var err error
			if offer, err = b.offerFor(ctx, role, pool, pinning[pool.Name]); err != nil {
				return err
			}
			offers[group{role, pool.Name}] = offer
		}
		h.Offer(offer)
		h.Want.Files = state.PlainFiles(b.Desired.Image, role)[h.Has.Facts.Arch]
		if err := ApplyOptions(ctx, options, h, pool.Cloud); err != nil {
			return err
		}
	}
	return nil
}

func (b Builder) offerFor(ctx context.Context, role image.Role, pool clusterfile.Pool, pinning *source.Cluster) (release.Offer, error) {
	img := b.Desired.Image
	if pinning != nil && pinning.Image.Kubernetes != "" {
		img = pinning.Image
	} else if role == image.Nodes && b.Session.Stored != nil {
		offer, err := b.Session.PoolOffer(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
		if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return offer, err
		}
	}
	return render.OfferOf(img, b.Desired.Record.Spec, role)
}
