// Package pools manages pools, and upgrades and rolls back their daemons and applications.
package pools

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/await"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/plan"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/render"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/clusterfile"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/image"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// Create creates an empty pool. If the pool exists, it adds the labels, and sets the site and RemoteShell if they are given.
func Create(ctx context.Context, s *session.Session, pool clusterfile.Pool) error {
	outcome, err := Ensure(ctx, s, pool)
	if err == nil {
		s.Out.Print(fmt.Sprintf("Pool %s %s.", pool.Name, outcome))
	}
	return err
}

// Ensure is like Create, but returns the outcome instead of printing it.
func Ensure(ctx context.Context, s *session.Session, pool clusterfile.Pool) (outcome string, err error) {
	if err := clusterfile.ValidateName("pool", pool.Name); err != nil {
		return "", err
	}
	if err := clusterfile.ValidateName("site", cmp.Or(pool.Site, pool.Name)); err != nil {
		return "", err
	}
	if err := checkSiteChange(s.StoredRecord, pool); err != nil {
		return "", err
	}
	history.NotePools(ctx, pool.Name)
	want, current := render.NodePool(pool), render.NodePool(pool)
	if s.StoredRecord == nil || s.StoredRecord.Pool(pool.Name) == nil {
		current = render.NodePoolWithShellByDefault(pool)
	}
	outcome, err = "was created", s.API.Create(ctx, current)
	if apierrors.IsAlreadyExists(err) {
		current = &openyurt.NodePool{}
		outcome, err = "already exists", s.API.Get(ctx, client.ObjectKeyFromObject(want), current)
		if err == nil && pool.Cloud && current.Spec.Type != openyurt.Cloud {
			return "", fmt.Errorf("pool %s already exists, and is for edge nodes\na pool's type cannot be changed, so choose another name", pool.Name)
		}
		if err == nil && len(want.Labels)+len(want.Annotations)+len(want.Spec.Labels) > 0 {
			before := client.MergeFrom(current.DeepCopy())
			current.Labels, current.Spec.Labels = labels.Merge(current.Labels, want.Labels), labels.Merge(current.Spec.Labels, want.Spec.Labels)
			render.SetRemoteShell(current, pool.RemoteShell)
			outcome, err = "already exists, and now has these settings", s.API.Patch(ctx, current, before)
		}
	}
	if err != nil {
		return "", err
	}
	return outcome, s.EditRecord(ctx, func(r *state.Record) {
		listed := r.EnsurePool(pool.Name)
		listed.RemoteShell = cmp.Or(pool.RemoteShell, listed.RemoteShell)
		listed.Labels, listed.Site, listed.Cloud = current.Labels, current.Spec.Labels[nodeconfig.SiteLabel], current.Spec.Type == openyurt.Cloud
	})
}

// Delete removes an empty pool, its subsets and its applications, but not their volumes. It removes the pool from the
// spec first, so that a concurrent apply does not create it again.
func Delete(ctx context.Context, s *session.Session, name string) error {
	if s.IsRecordReadForbidden() {
		return s.RequireRecord()
	}
	if _, err := s.FindPool(ctx, name); err != nil && (s.StoredRecord == nil || s.StoredRecord.Pool(name) == nil) {
		return err
	}
	if err := checkHasNoControlPlane(s.StoredRecord, name); err != nil {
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
		return fmt.Errorf("pool %s still has %s: %s\nmove them first with yurtadm pool move", name, ui.Count(len(members), "node"), ui.JoinTruncated(members))
	}
	history.NotePools(ctx, name)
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
	if err := s.EditRecord(ctx, func(r *state.Record) { r.RemovePool(name) }); err != nil {
		return err
	}
	if err := deleteNodePool(ctx, s, name); err != nil {
		return err
	}
	// A stagingSet is a DaemonSet of upgrade --stage-only. The pool leaves all of them.
	if err := stopStaging(ctx, s.API, func(stagingSet) []string { return []string{name} }); err != nil {
		return err
	}
	if err := removeFromApplications(ctx, s, daemons.Pool{Name: name}); err != nil {
		return err
	}
	s.Out.Print(fmt.Sprintf("Pool %s was deleted.", name))
	return nil
}

// deleteNodePool retries while the admission policy rejects the deletion, because the pool's status may still
// list a node that has just left.
func deleteNodePool(ctx context.Context, s *session.Session, name string) error {
	return await.Until(ctx, "the daemon controller to observe that pool "+name+" is empty", time.Minute, func(ctx context.Context) error {
		err := client.IgnoreNotFound(s.API.Delete(ctx, render.NodePool(clusterfile.Pool{Name: name})))
		if err != nil && !strings.Contains(err.Error(), "still has nodes") {
			return await.Permanent(err)
		}
		return err
	})
}

// MoveNodes moves nodes to another pool. Their daemons are then updated within that pool's maxUnavailable.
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
		if err := checkControlPlaneMove(s.StoredRecord, node, pool); err != nil {
			return err
		}
		history.NotePools(ctx, pool, node.Labels[openyurt.NodePoolLabel])
		nodes = append(nodes, node)
	}
	warnIfRecordForbidden(s)
	if err := s.EditRecord(ctx, func(r *state.Record) {
		r.EnsurePool(pool)
		for _, entry := range r.HostEntries {
			if listed := state.FindHost(r.Spec, entry.Address); listed != nil && slices.Contains(names, entry.Node) {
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
		s.Out.Print(fmt.Sprintf("Node %s is in pool %s.", node.Name, pool))
		if s.StoredRecord != nil && state.NewNode(node).ControlPlane {
			s.Out.Warn(fmt.Sprintf("the daemons of pool %s can now run as root on control plane %s, so releasers who are limited to some pools cannot release to it", pool, node.Name))
		}
	}
	return nil
}

// CheckImage rejects an image that a pool's nodes cannot run.
func CheckImage(pool string, nodes []corev1.Node, img *image.Image, allowDowngrade bool) error {
	for _, node := range nodes {
		if arch := node.Status.NodeInfo.Architecture; arch != "" && len(img.Files[arch]) == 0 {
			return fmt.Errorf("pool %s has %s nodes, but the image %s is built for %s. Nothing was changed.\nbuild the image for that architecture too",
				pool, arch, img.Name, strings.Join(img.Architectures(), " and "))
		}
	}
	if allowDowngrade || img.Kubernetes == "" {
		return nil
	}
	// A control plane keeps the programs of the cluster's image.
	return plan.CheckNoDowngrade(lists.Filter(nodes, func(node corev1.Node) bool { return !state.NewNode(&node).ControlPlane }), img)
}

// NewWrongSiteError returns the error for a pool that is not in the site given to a command.
func NewWrongSiteError(pool, site string) error {
	return fmt.Errorf("pool %s is not in the site %s. Nothing was changed.\nmove it there first: yurtadm pool create %[1]s --site %s", pool, site)
}
