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

// maxKubeletSkew is how many minor versions a kubelet may be older than the API server.
const maxKubeletSkew = 3

// CheckSkew checks a pool's image against the Kubernetes version skew policy.
func CheckSkew(controlPlane string, img *image.Image) error {
	if img.Kubernetes == "" {
		return nil
	}
	current, currentErr := version.ParseGeneric(controlPlane)
	target, targetErr := version.ParseGeneric(img.Kubernetes)
	if err := errors.Join(currentErr, targetErr); err != nil {
		return err
	}
	if target.GreaterThan(current) || target.Minor()+maxKubeletSkew < current.Minor() {
		return fmt.Errorf("image %s is for Kubernetes %s, but the control plane runs %s\n"+
			"the version skew policy allows no kubelet that is newer, or more than %d minor versions older", img.Name, img.Kubernetes, controlPlane, maxKubeletSkew)
	}
	return nil
}

// checkUpgradePath rejects a control plane version change that Kubernetes does not support.
func checkUpgradePath(from, to string) error {
	current, currentErr := version.ParseGeneric(from)
	target, targetErr := version.ParseGeneric(to)
	switch {
	case currentErr != nil || targetErr != nil:
		return errors.Join(currentErr, targetErr)
	case target.LessThan(current):
		return fmt.Errorf("cannot downgrade from Kubernetes %s to %s\nto roll back, run yurtadm restore with a backup from that version", from, to)
	case target.Major() != current.Major() || target.Minor() > current.Minor()+1:
		return fmt.Errorf("cannot skip a minor version from Kubernetes %s to %s\nupgrade to %d.%d first", from, to, current.Major(), current.Minor()+1)
	}
	return nil
}

// checkKubeletSkew rejects a control plane version that is too new for the kubelet of a node.
func checkKubeletSkew(nodes []corev1.Node, to string) error {
	target, err := version.ParseGeneric(to)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if current, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && current.Minor()+maxKubeletSkew < target.Minor() {
			return fmt.Errorf("node %s runs kubelet %s, more than %d minor versions older than %s\nupgrade its pool first, or remove it",
				node.Name, node.Status.NodeInfo.KubeletVersion, maxKubeletSkew, to)
		}
	}
	return nil
}

// CheckNoDowngrade rejects an image that would downgrade the kubelet of a node.
func CheckNoDowngrade(nodes []corev1.Node, img *image.Image) error {
	target, err := version.ParseGeneric(img.Kubernetes)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if current, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err == nil && current.GreaterThan(target) {
			return fmt.Errorf("node %s runs kubelet %s, but image %s has the older version %s. Nothing was changed.\nto downgrade, add --allow-downgrade",
				node.Name, node.Status.NodeInfo.KubeletVersion, img.Name, img.Kubernetes)
		}
	}
	return nil
}

// CheckUpgrade rejects a cluster upgrade that Kubernetes or etcd does not support.
func CheckUpgrade(from, to *image.Image, nodes []corev1.Node) error {
	return cmp.Or(checkUpgradePath(from.Kubernetes, to.Kubernetes), checkKubeletSkew(nodes, to.Kubernetes), etcd.CheckUpgrade(state.EtcdTag(from), state.EtcdTag(to)))
}
