package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// mostBehind is how many minor releases Kubernetes lets a kubelet lag behind the API server.
const mostBehind = 3

// checkSkew refuses a pool's image whose kubelet Kubernetes does not support beside the control plane.
func checkSkew(controlPlane string, img *image.Image) error {
	if img.Kubernetes == "" {
		return nil
	}
	has, hasErr := version.ParseGeneric(controlPlane)
	wants, wantsErr := version.ParseGeneric(img.Kubernetes)
	if err := errors.Join(hasErr, wantsErr); err != nil {
		return err
	}
	if wants.GreaterThan(has) || wants.Minor()+mostBehind < has.Minor() {
		return fmt.Errorf("the image %s is for Kubernetes %s, and the control plane runs %s\n"+
			"a kubelet may not be newer than that, nor more than %d minor releases older", img.Name, img.Kubernetes, controlPlane, mostBehind)
	}
	return nil
}

// checkPool refuses an image that a pool's nodes cannot run.
func (c *Cluster) checkPool(ctx context.Context, pool string, img *image.Image, allowDowngrade bool) error {
	nodes, err := c.poolNodes(ctx, pool)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if cpu := node.Status.NodeInfo.Architecture; cpu != "" && len(img.Files[cpu]) == 0 {
			return fmt.Errorf("pool %s has %s nodes, and the image %s is built for %s. Nothing was changed.\nbuild the image for that CPU too",
				pool, cpu, img.Name, strings.Join(img.Architectures(), " and "))
		}
	}
	if allowDowngrade || img.Kubernetes == "" {
		return nil
	}
	return checkNoDowngrade(nodes, img)
}

// checkStep refuses a move of the control plane that Kubernetes does not support.
func checkStep(from, to string) error {
	has, hasErr := version.ParseGeneric(from)
	wants, wantsErr := version.ParseGeneric(to)
	switch {
	case hasErr != nil || wantsErr != nil:
		return errors.Join(hasErr, wantsErr)
	case wants.LessThan(has):
		return fmt.Errorf("that would be a downgrade from Kubernetes %s to %s\nthe only way back is yurtadm restore, with a backup from that time", from, to)
	case wants.Major() != has.Major() || wants.Minor() > has.Minor()+1:
		return fmt.Errorf("that would skip a minor version, from Kubernetes %s to %s\nmove to %d.%d first", from, to, has.Major(), has.Minor()+1)
	}
	return nil
}

// checkKubelets refuses a control plane that would leave a node too far behind.
func checkKubelets(nodes []corev1.Node, to string) error {
	wants, err := version.ParseGeneric(to)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if has, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && has.Minor()+mostBehind < wants.Minor() {
			return fmt.Errorf("node %s runs the kubelet %s, more than %d minor releases behind %s\nupgrade its pool first, or remove it",
				node.Name, node.Status.NodeInfo.KubeletVersion, mostBehind, to)
		}
	}
	return nil
}

// checkUpgrade refuses a new image for the cluster that Kubernetes, etcd or a pool could not take.
func (a *applier) checkUpgrade(ctx context.Context) error {
	var nodes corev1.NodeList
	if err := a.api.List(ctx, &nodes); err != nil {
		return err
	}
	err := cmp.Or(checkStep(a.oldImage.Kubernetes, a.image.Kubernetes), checkKubelets(nodes.Items, a.image.Kubernetes),
		etcd.CheckUpgrade(etcdTag(a.oldImage), etcdTag(a.image)))
	if away := filter(a.logIn(ctx, controlPlanes(a.record.spec)), func(m *machine) bool { return m.err != nil }); err == nil && len(away) > 0 {
		err = fmt.Errorf("the control plane %s cannot be reached, and would stay behind\nbring it back or replace it first", away[0].Address)
	}
	for _, pool := range a.record.spec.Pools {
		if err == nil && a.pinned[pool.Name] == nil {
			err = a.checkPool(ctx, pool.Name, a.image, true)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot move to the image %s. Nothing was changed.\n%w", a.record.Image, err)
	}
	return nil
}

func etcdTag(img *image.Image) string {
	return strings.TrimPrefix(containerName(img, etcdImage), etcdImage+":")
}

func checkNoDowngrade(nodes []corev1.Node, img *image.Image) error {
	wants, err := version.ParseGeneric(img.Kubernetes)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if has, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && has.GreaterThan(wants) {
			return fmt.Errorf("node %s runs the kubelet %s, and the image %s has the older %s. Nothing was changed.\nif you mean that, add --allow-downgrade",
				node.Name, node.Status.NodeInfo.KubeletVersion, img.Name, img.Kubernetes)
		}
	}
	return nil
}
