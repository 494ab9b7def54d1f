package etcd

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/version"
)

// CheckUpgrade returns an error if etcd does not support a rolling upgrade between two versions. A version may
// be an image tag, such as 3.6.17-0.
func CheckUpgrade(from, to string) error {
	old, err := version.ParseGeneric(from)
	if err != nil {
		return fmt.Errorf("read the running etcd's version: %w", err)
	}
	next, err := version.ParseGeneric(to)
	if err != nil {
		return fmt.Errorf("read the new etcd's version: %w", err)
	}
	switch {
	case next.LessThan(old):
		return fmt.Errorf("etcd cannot be downgraded from %s to %s: choose a newer image, or restore a backup", old, next)
	case next.Major() != old.Major() || next.Minor() > old.Minor()+1:
		return fmt.Errorf("etcd cannot be upgraded from %s to %s, only one minor version at a time: first upgrade to an image with etcd %d.%d",
			old, next, old.Major(), old.Minor()+1)
	case next.Minor() > old.Minor() && old.Patch() < minPatchForUpgrade(old):
		return fmt.Errorf("etcd cannot be upgraded from %s to %s: first upgrade to an image with etcd %d.%d.%d or a later patch",
			old, next, old.Major(), old.Minor(), minPatchForUpgrade(old))
	}
	return nil
}

// minPatchForUpgrade is the patch version that etcd's upgrade guides require before the next minor version:
// https://etcd.io/docs/v3.7/upgrades/
func minPatchForUpgrade(v *version.Version) uint {
	return map[[2]uint]uint{{3, 5}: 26, {3, 6}: 11}[[2]uint{v.Major(), v.Minor()}]
}
