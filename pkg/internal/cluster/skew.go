package cluster

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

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
