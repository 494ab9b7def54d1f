package nodeconfig

import (
	"maps"
	"slices"
	"strings"
)

const (
	// UsersNamespace has a ServiceAccount for each user that yurtadm user add has created.
	UsersNamespace = "yurtadm-users"
	// UserPrefix and such a user's name are how the API server identifies the user.
	UserPrefix = "system:serviceaccount:" + UsersNamespace + ":"

	// revokedUserPrefix has a character that no node name may contain.
	revokedUserPrefix = "user_"
)

// RevokeUser adds the UID of a removed user's ServiceAccount. The list is saved on the control planes, so the user
// stays revoked when a restore brings the ServiceAccount back.
func (r RevokedNodes) RevokeUser(uid string) { r[revokedUserPrefix+uid] = "" }

// IsUserRevoked reports whether the user with that UID was removed.
func (r RevokedNodes) IsUserRevoked(uid string) bool {
	_, listed := r[revokedUserPrefix+uid]
	return listed
}

// NodeNames returns the node names that have an entry, sorted.
func (r RevokedNodes) NodeNames() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r)), func(key string) bool { return strings.HasPrefix(key, revokedUserPrefix) })
}
