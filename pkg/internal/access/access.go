// Package access defines yurtadm's roles and the permissions of the management API, and asks the API server which of
// them a user has.
package access

import (
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// APIGroup is the group in which RBAC rules grant the permissions. It has no objects.
const APIGroup = "management.yurtadm.io"

// Role is one of the roles that the addon installs.
type Role string

// The roles.
const (
	Viewer   Role = "viewer"
	Releaser Role = "releaser"
	Admin    Role = "admin"
)

// Roles returns the roles, each of which includes those before it.
func Roles() []Role { return []Role{Viewer, Releaser, Admin} }

// ClusterRole returns the name of the role's ClusterRole.
func (r Role) ClusterRole() string { return "yurtadm-" + string(r) }

// Permission is a verb and a resource in APIGroup.
type Permission string

// The permissions.
const (
	// ReadState allows the commands that show state, and no secret.
	ReadState Permission = "get state"
	// ReleasePools allows upgrades and rollout commands in every pool, or in those that the rule's resourceNames list.
	ReleasePools Permission = "release pools"
	// ReleaseSelectedPools allows them in the pools that match a label selector in the rule's resourceNames.
	ReleaseSelectedPools Permission = "release poolselectors"
	// ReleaseUnsigned allows container images and values that the cluster's image key has not signed.
	ReleaseUnsigned Permission = "release unsignedcontent"
	// ManageImageStore allows reading the blobs, which may contain Secrets, and changing the index.
	ManageImageStore Permission = "update imagestore"
	// TakeBackup allows a backup that stays on the control plane.
	TakeBackup Permission = "create backups"
)

// Rule returns the RBAC rule that grants the permission, for some names or else for all.
func (p Permission) Rule(names ...string) rbacv1.PolicyRule {
	verb, resource, _ := strings.Cut(string(p), " ")
	return rbacv1.PolicyRule{APIGroups: []string{APIGroup}, Resources: []string{resource}, Verbs: []string{verb}, ResourceNames: names}
}

func (p Permission) leastRole() Role {
	switch p {
	case ReadState:
		return Viewer
	case ReleasePools, ReleaseSelectedPools:
		return Releaser
	default:
		return Admin
	}
}

// DeniedError means that a user lacks a permission.
type DeniedError struct {
	// Action continues the sentence "you may not".
	Action     string
	Permission Permission
	// Detail, if set, says what the user has instead.
	Detail string
}

func (e *DeniedError) Error() string {
	text := fmt.Sprintf("permission denied: you may not %s. Nothing was changed.\nthat requires the RBAC permission %q in the API group %s, which the role %s has",
		e.Action, e.Permission, APIGroup, e.Permission.leastRole().ClusterRole())
	if e.Detail != "" {
		text += "; " + e.Detail
	}
	return text
}
