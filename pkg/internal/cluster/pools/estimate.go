package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/state"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
	"github.com/yurtadm/yurtadm/pkg/internal/ui"
)

// downloadEstimate is what an upgrade makes the nodes download from the image store, if they use no delta and have only
// the versions that their pools run.
type downloadEstimate struct {
	// sites download each blob once. nodes are those without a site, which share nothing.
	sites, nodes map[string]blobSizes
	// unknownImages are not in the image store by digest, so their size is not known.
	unknownImages sets.Set[string]
}

// estimateDownloads leaves out control planes, which have the image store on their own disk.
func estimateDownloads(ctx context.Context, content *contentReader, plans []poolPlan) downloadEstimate {
	e := downloadEstimate{map[string]blobSizes{}, map[string]blobSizes{}, sets.New[string]()}
	type changeOnArch struct {
		change *classChange
		arch   string
	}
	needs := map[changeOnArch]blobSizes{}
	for _, p := range plans {
		for _, u := range downloadingUpdates(p.updates) {
			for _, node := range p.nodes {
				if state.NewNode(&node).ControlPlane || !labels.SelectorFromSet(u.newTemplate.Spec.NodeSelector).Matches(labels.Set(node.Labels)) {
					continue
				}
				key := changeOnArch{u.classChange, cmp.Or(node.Status.NodeInfo.Architecture, node.Labels[corev1.LabelArchStable])}
				if needs[key] == nil {
					needs[key] = e.newBlobs(ctx, content, u, key.arch)
				}
				group, name := e.sites, node.Labels[nodeconfig.SiteLabel]
				if name == "" {
					group, name = e.nodes, node.Name
				}
				if group[name] == nil {
					group[name] = blobSizes{}
				}
				maps.Copy(group[name], needs[key])
			}
		}
	}
	return e
}

func (e downloadEstimate) newBlobs(ctx context.Context, content *contentReader, u *poolUpdate, arch string) blobSizes {
	blobs, unknown := content.blobsOf(ctx, &u.newTemplate.Spec, arch)
	var unknownBefore []string
	// While a rollout is unfinished, some nodes do not have the pool's present version.
	if status := u.status(); u.oldTemplate != nil && (status == nil || status.Updated >= status.Desired) {
		var present blobSizes
		present, unknownBefore = content.blobsOf(ctx, &u.oldTemplate.Spec, arch)
		for digest := range present {
			delete(blobs, digest)
		}
	}
	e.unknownImages.Insert(lists.Filter(unknown, func(name string) bool { return !slices.Contains(unknownBefore, name) })...)
	return blobs
}

// describe returns one line for all sites with the same size, largest first.
func (e downloadEstimate) describe() []string {
	lines := slices.Concat(describeSizes(e.sites, "Site", "sites"), describeSizes(e.nodes, "Node", "nodes without a site"))
	if len(lines) == 0 {
		return nil
	}
	if len(e.sites)+len(e.nodes) > 1 {
		var total int64
		for _, blobs := range slices.Concat(slices.Collect(maps.Values(e.sites)), slices.Collect(maps.Values(e.nodes))) {
			total += blobs.total()
		}
		lines = append(lines, "In total that is at most "+ui.Bytes(total)+".")
	}
	if len(e.sites) > 0 {
		lines = append(lines, "A site's figure assumes that its nodes share their downloads.")
	}
	if e.unknownImages.Len() > 0 {
		lines = append(lines, "Not counted, because their size is unknown: "+ui.JoinTruncated(sets.List(e.unknownImages))+".")
	}
	return lines
}

func describeSizes(all map[string]blobSizes, singular, plural string) []string {
	totals := map[string]int64{}
	for name, blobs := range all {
		totals[name] = blobs.total()
	}
	names := slices.SortedFunc(maps.Keys(totals), func(a, b string) int { return cmp.Or(cmp.Compare(totals[b], totals[a]), cmp.Compare(a, b)) })
	return lists.Map(lists.Partition(names, func(name string) string { return ui.Bytes(totals[name]) }), func(same []string) string {
		size := ui.Bytes(totals[same[0]])
		if len(same) == 1 {
			return fmt.Sprintf("%s %s will download at most %s.", singular, same[0], size)
		}
		return fmt.Sprintf("%d %s will download at most %s each: %s.", len(same), plural, size, ui.JoinTruncated(same))
	})
}
