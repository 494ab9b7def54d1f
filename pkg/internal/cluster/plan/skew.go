package plan

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/etcd"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
)

// mostBehind is how many minor releases Kubernetes lets a kubelet lag behind the API server.
const mostBehind = 3

// CheckSkew refuses a pool's image whose kubelet Kubernetes does not support beside the control plane.
func CheckSkew(controlPlane string, img *image.Image) error {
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

// CheckNoDowngrade refuses an image whose kubelet is older than one that a node runs.
func CheckNoDowngrade(nodes []corev1.Node, img *image.Image) error {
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

// CheckUpgrade refuses a new image for the cluster that Kubernetes or etcd could not take.
func CheckUpgrade(from, to *image.Image, nodes []corev1.Node) error {
	return cmp.Or(checkStep(from.Kubernetes, to.Kubernetes), checkKubelets(nodes, to.Kubernetes), etcd.CheckUpgrade(state.EtcdTag(from), state.EtcdTag(to)))
}
