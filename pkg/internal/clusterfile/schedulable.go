package clusterfile

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// IsControlPlaneTaint reports whether a taint is the one that keeps workloads off a control plane.
func IsControlPlaneTaint(taint corev1.Taint) bool {
	return taint.MatchTaint(&constants.ControlPlaneTaint)
}

func (c *Cluster) validateControlPlane(h Host) error {
	if h.Schedulable && slices.ContainsFunc(h.Taints, IsControlPlaneTaint) {
		return fmt.Errorf("control plane %s has both the role node and the taint %s: remove one", h.Address, constants.ControlPlaneTaint.ToString())
	}
	if pool := lists.Find(c.Pools, func(pool *Pool) bool { return pool.Name == h.Pool }); pool != nil {
		return pool.CheckControlPlane(h)
	}
	return nil
}

// CheckControlPlane returns an error if a control plane cannot be in the pool.
func (p Pool) CheckControlPlane(h Host) error {
	switch {
	case !h.Schedulable:
		return fmt.Errorf("control plane %s runs no workloads, so it cannot be in pool %q: give it roles: [master, node] in the Clusterfile, or leave it out of the pool", h.Address, p.Name)
	case p.Site != "":
		return fmt.Errorf("control plane %s cannot be in pool %q with the site %q, because it must stay in the control planes' site: use a pool without a site", h.Address, p.Name, p.Site)
	case p.MTU != 0:
		return fmt.Errorf("control plane %s cannot be in pool %q with its own mtu, because control planes get only spec.mtu: set that, or use another pool", h.Address, p.Name)
	}
	return nil
}
