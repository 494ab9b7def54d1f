package managementserver

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/kube"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// checkNoOtherControlPlaneInPoolRun refuses a control plane's reboot while a PoolRun may take another one down.
func checkNoOtherControlPlaneInPoolRun(ctx context.Context, api client.Reader, name string) error {
	var active corev1.NodeList
	if err := api.List(ctx, &active, client.HasLabels{apps.ActivePoolRunLabel, constants.LabelNodeRoleControlPlane}); err != nil {
		return err
	}
	if other := lists.Find(active.Items, func(other *corev1.Node) bool { return other.Name != name }); other != nil {
		return fmt.Errorf("etcd could lose quorum, because the PoolRun %s is active on the control plane %s\n"+
			"wait for that run, or run yurtadm pool runs stop %[1]s and wait for that node", other.Labels[apps.ActivePoolRunLabel], other.Name)
	}
	return nil
}

// checkSiteStaysUpDuringPoolRun refuses the reboot of the node that keeps a site working while a PoolRun is active there. As in a
// run, nodes without a site count by pool.
func checkSiteStaysUpDuringPoolRun(ctx context.Context, api client.Reader, node *corev1.Node) error {
	site := node.Labels[nodeconfig.SiteLabel]
	selector := client.MatchingLabels{nodeconfig.SiteLabel: site}
	if site == "" {
		selector = client.MatchingLabels{openyurt.NodePoolLabel: node.Labels[openyurt.NodePoolLabel]}
	}
	var nodes corev1.NodeList
	if err := api.List(ctx, &nodes, selector); err != nil {
		return err
	}
	peers := lists.Filter(nodes.Items, func(other corev1.Node) bool {
		return other.Name != node.Name && other.Labels[nodeconfig.SiteLabel] == site
	})
	isActive := func(peer *corev1.Node) bool { return metav1.HasLabel(peer.ObjectMeta, apps.ActivePoolRunLabel) }
	isUp := func(peer corev1.Node) bool {
		return !isActive(&peer) && kube.NodeReadyCondition(&peer).Status == corev1.ConditionTrue
	}
	if active := lists.Find(peers, isActive); active != nil && !slices.ContainsFunc(peers, isUp) {
		return fmt.Errorf("the site of node %s could have no node up, because the PoolRun %s is active on %s\n"+
			"wait for that run, or add --force", node.Name, active.Labels[apps.ActivePoolRunLabel], active.Name)
	}
	return nil
}
