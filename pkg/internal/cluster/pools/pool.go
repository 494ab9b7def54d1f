// Package pools manages pools, and moves them to other versions of their daemons.
package pools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kubernetes/cmd/kubeadm/app/constants"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// selectPools returns the named pools, or those that a label selector picks. It is never none, and
// never all by accident.
func selectPools(ctx context.Context, s *session.Session, names []string, selector string) ([]string, error) {
	if len(names) > 0 {
		return names, nil
	}
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, fmt.Errorf("--pool-selector: %w", err)
	}
	if parsed.Empty() {
		return nil, errors.New("name a pool with --pool or --pool-selector; neither ever means all pools")
	}
	pools, err := s.ListPools(ctx)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		if parsed.Matches(pool.Labels) {
			names = append(names, pool.Name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("no pool has the labels %s\nyurtadm pool list shows them", selector)
	}
	return names, nil
}

// Create makes an empty pool. One that is there gains the labels, and the site if one is named.
func Create(ctx context.Context, s *session.Session, pool clusterfile.Pool) error {
	outcome, err := Ensure(ctx, s, pool)
	if err == nil {
		s.Out.Say(fmt.Sprintf("Pool %s %s.", pool.Name, outcome))
	}
	return err
}

// Ensure is Create, and returns what became of the pool.
func Ensure(ctx context.Context, s *session.Session, pool clusterfile.Pool) (outcome string, err error) {
	if err := clusterfile.ValidateName("pool", pool.Name); err != nil {
		return "", err
	}
	if err := clusterfile.ValidateName("site", cmp.Or(pool.Site, pool.Name)); err != nil {
		return "", err
	}
	want, has := render.NodePool(pool), render.NodePool(pool)
	outcome, err = "was created", s.API.Create(ctx, has)
	if apierrors.IsAlreadyExists(err) {
		has = &openyurt.NodePool{}
		outcome, err = "is already there", s.API.Get(ctx, client.ObjectKeyFromObject(want), has)
		if err == nil && pool.Cloud && has.Spec.Type != openyurt.Cloud {
			return "", fmt.Errorf("pool %s is there, and is for edge nodes\na pool keeps its type, so choose another name", pool.Name)
		}
		if err == nil && len(want.Labels)+len(want.Spec.Labels) > 0 {
			before := client.MergeFrom(has.DeepCopy())
			has.Labels, has.Spec.Labels = labels.Merge(has.Labels, want.Labels), labels.Merge(has.Spec.Labels, want.Spec.Labels)
			outcome, err = "is already there, and now has these settings", s.API.Patch(ctx, has, before)
		}
	}
	if err != nil {
		return "", err
	}
	return outcome, s.EditRecord(ctx, func(r *state.Record) {
		listed := r.EnsurePool(pool.Name)
		listed.Labels, listed.Site, listed.Cloud = has.Labels, has.Spec.Labels[nodeconfig.SiteLabel], has.Spec.Type == openyurt.Cloud
	})
}

// Delete removes an empty pool, and its subsets. The spec loses it first, so that an apply which
// runs meanwhile does not create it again.
func Delete(ctx context.Context, s *session.Session, name string) error {
	if s.RecordForbidden() {
		return s.NeedRecord()
	}
	if _, err := s.FindPool(ctx, name); err != nil && (s.Stored == nil || s.Stored.Pool(name) == nil) {
		return err
	}
	nodes, err := s.PoolNodes(ctx, name)
	if err != nil {
		return err
	}
	var members []string
	for _, node := range nodes {
		members = append(members, node.Name)
	}
	if len(members) > 0 {
		return fmt.Errorf("pool %s still has %s: %s\nmove them first with yurtadm pool move", name, ui.Count(len(members), "node"), ui.Some(members))
	}
	all, err := daemons.List(ctx, s.API)
	if err != nil {
		return err
	}
	for _, d := range all {
		if err := d.Edit(ctx, s.API, func(d daemons.Daemon) error {
			d.RemovePool(daemons.Pool{Name: name})
			return nil
		}); err != nil {
			return err
		}
	}
	if err := s.EditRecord(ctx, func(r *state.Record) { r.ForgetPool(name) }); err != nil {
		return err
	}
	if err := deleteNodePool(ctx, s, name); err != nil {
		return err
	}
	s.Out.Say(fmt.Sprintf("Pool %s was deleted.", name))
	return nil
}

// deleteNodePool waits for the status of a pool whose last node has just left, by which the API refuses.
func deleteNodePool(ctx context.Context, s *session.Session, name string) error {
	return await.Until(ctx, "the daemon controller to see that pool "+name+" is empty", time.Minute, func(ctx context.Context) error {
		err := client.IgnoreNotFound(s.API.Delete(ctx, render.NodePool(clusterfile.Pool{Name: name})))
		if err != nil && !strings.Contains(err.Error(), "still has nodes") {
			return await.GiveUp(err)
		}
		return err
	})
}

// MoveNodes puts nodes in another pool. Their daemons follow within that pool's budget.
func MoveNodes(ctx context.Context, s *session.Session, pool string, names []string) error {
	if _, err := s.FindPool(ctx, pool); err != nil {
		return err
	}
	var nodes []*corev1.Node
	for _, name := range names {
		node, err := s.FindNode(ctx, name)
		if err != nil {
			return err
		}
		if s.Stored != nil && metav1.HasLabel(node.ObjectMeta, constants.LabelNodeRoleControlPlane) {
			return fmt.Errorf("%s is a control plane, and those are in no pool. Nothing was changed", name)
		}
		nodes = append(nodes, node)
	}
	warnUnrecorded(s)
	if err := s.EditRecord(ctx, func(r *state.Record) {
		r.EnsurePool(pool)
		for _, m := range r.Members {
			if listed := state.FindHost(r.Spec, m.Address); listed != nil && slices.Contains(names, m.Node) {
				listed.Pool = pool
			}
		}
	}); err != nil {
		return err
	}
	for _, node := range nodes {
		before := client.MergeFrom(node.DeepCopy())
		metav1.SetMetaDataLabel(&node.ObjectMeta, openyurt.NodePoolLabel, pool)
		if err := s.API.Patch(ctx, node, before); err != nil {
			return err
		}
		s.Out.Say(fmt.Sprintf("Node %s is in pool %s.", node.Name, pool))
	}
	return nil
}

// CheckImage refuses an image that a pool's nodes cannot run.
func CheckImage(ctx context.Context, s *session.Session, pool string, img *image.Image, allowDowngrade bool) error {
	nodes, err := s.PoolNodes(ctx, pool)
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
	return plan.CheckNoDowngrade(nodes, img)
}

// OtherSite is the error for a pool that is not in the site that a command names.
func OtherSite(pool, site string) error {
	return fmt.Errorf("pool %s is not in the site %s. Nothing was changed.\nmove it there first: yurtadm pool create %[1]s --site %s", pool, site)
}
