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

// ApplyNodeOptions sets a host's desired node name, type (edge or cloud) and container runtime. A host that is already
// set up keeps its current values.
func ApplyNodeOptions(ctx context.Context, o state.NodeOptions, h *session.Host, cloudPool bool) error {
	if err := inspectRuntime(ctx, h, o.CRISocket); err != nil {
		return err
	}
	if h.Desired.KeepCNIPlugins = o.KeepCNIPlugins; h.Observed.Config != nil {
		if o.Name != "" && o.Name != h.Name() || o.Type != "" && o.Type != h.Type() {
			return failure.Refuse(fmt.Sprintf("%s is already set up as %s node %s", h.Address, h.Type(), h.Name()), "to change its name or type, run yurtadm reset first")
		}
		return nil
	}
	if o.Type == state.Edge && cloudPool {
		return failure.Refuse("pool "+h.Pool+" is for cloud nodes", "omit --node-type, or choose another pool")
	}
	h.Desired.Name = cmp.Or(o.Name, h.Desired.Name)
	h.Desired.Edge = !h.ControlPlane && h.Pool != "" && !cloudPool && o.Type != state.Cloud
	if o.CRISocket == "" {
		return nil
	}
	hasSocket, err := host.CheckCondition(ctx, h.Conn, `[ -S "$1" ]`, o.CRISocket)
	switch {
	case hasSocket:
		h.Desired.CRISocket = "unix://" + o.CRISocket
	case err == nil && o.CRISocket != strings.TrimPrefix(state.CRISocket, "unix://"): // yurtadm installs its own containerd at that path.
		return failure.Refuse(fmt.Sprintf("%s has no socket %s", h.Address, o.CRISocket), "start that runtime, or omit --cri-socket to use the image's containerd")
	}
	return err
}

// ResolveDesiredHosts sets each host's desired node options, programs and files. poolImages has the images that this run
// pins pools to. Other nodes get the programs that their pool runs.
func (b Builder) ResolveDesiredHosts(ctx context.Context, hosts []*session.Host, options state.NodeOptions, poolImages map[string]*source.ClusterImage) error {
	type group struct {
		role image.Role
		pool string
	}
	releaseByGroup := map[group]release.MultiArch{}
	for _, h := range session.Reachable(hosts) {
		role, pool := image.Nodes, clusterfile.Pool{}
		if h.ControlPlane {
			role = image.ControlPlanes
		} else if h.Pool != "" {
			pool = *b.Desired.Record.Pool(h.Pool)
		}
		multiArch, known := releaseByGroup[group{role, pool.Name}]
		if !known {
			var err error
			if multiArch, err = b.programsFor(ctx, role, pool, poolImages[pool.Name]); err != nil {
				return err
			}
			releaseByGroup[group{role, pool.Name}] = multiArch
		}
		h.SelectRelease(multiArch)
		h.Desired.Files = state.PlainFiles(b.Desired.Image, role)[h.Observed.Facts.Arch]
		if err := ApplyNodeOptions(ctx, options, h, pool.Cloud); err != nil {
			return err
		}
	}
	return nil
}

func (b Builder) programsFor(ctx context.Context, role image.Role, pool clusterfile.Pool, poolImage *source.ClusterImage) (release.MultiArch, error) {
	img := b.Desired.Image
	if poolImage != nil && poolImage.Image.Kubernetes != "" { // It is empty in an image with only applications.
		img = poolImage.Image
	} else if role == image.Nodes && b.Session.StoredRecord != nil {
		multiArch, err := b.Session.StableReleaseOfPool(ctx, daemons.Pool{Name: pool.Name, Labels: pool.Labels})
		// If the daemon "programs" is missing, use the cluster image's programs.
		if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return multiArch, err
		}
	}
	return render.MultiArchRelease(img, b.Desired.Record.Spec, role)
}
