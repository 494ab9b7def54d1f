package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// Version is the target version of a daemon or a per-pool application.
type Version struct {
	Name, Version string
	Application   bool
	// IsOverride is true for a version override.
	IsOverride bool
}

// VersionGroup is the pools that have the same image and the same target versions.
type VersionGroup struct {
	// Image is the pools' own or else the cluster's. It is empty without a cluster record.
	Image ImageStatus
	// Versions are those that the image does not imply: overrides, those that differ between the groups of this image,
	// and all if there is no image.
	Versions []Version
	Pools    []PoolStatus
}

// GroupByVersion groups some of the pools of s, the largest group first.
func (s *Status) GroupByVersion(pools []PoolStatus) []VersionGroup {
	imageOf := func(pool PoolStatus) ImageStatus { return *cmp.Or(pool.Image, s.Image, &ImageStatus{}) }
	var groups []VersionGroup
	for _, sameImage := range lists.Partition(pools, imageOf) {
		image, poolsWith := imageOf(sameImage[0]), map[Version]int{}
		for _, pool := range sameImage {
			for _, v := range pool.versions() {
				poolsWith[v]++
			}
		}
		for _, same := range lists.Partition(sameImage, func(pool PoolStatus) string { return fmt.Sprint(pool.versions()) }) {
			versions := lists.Filter(same[0].versions(), func(v Version) bool { return v.IsOverride || image == ImageStatus{} || poolsWith[v] < len(sameImage) })
			groups = append(groups, VersionGroup{Image: image, Versions: versions, Pools: same})
		}
	}
	slices.SortStableFunc(groups, func(a, b VersionGroup) int { return cmp.Compare(len(b.Pools), len(a.Pools)) })
	return groups
}

func (p PoolStatus) versions() (all []Version) {
	for _, d := range p.Daemons {
		all = append(all, Version{Name: d.Name, Version: d.Version, IsOverride: d.OwnVersion})
	}
	for _, application := range p.Applications {
		all = append(all, Version{Name: application.Name, Version: application.Version, Application: true, IsOverride: application.OwnVersion})
	}
	return all
}
