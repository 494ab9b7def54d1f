package users

import (
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/yurtadm/yurtadm/pkg/internal/access"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/session"
	"github.com/yurtadm/yurtadm/pkg/internal/nodeconfig"
)

// roleBindingName names a user's binding to one of yurtadm's roles.
func roleBindingName(user string) string { return "yurtadm-user:" + user }

// poolsRoleName names the ClusterRole, and its binding, of a releaser for some pools.
func poolsRoleName(user string) string { return roleBindingName(user) + ":pools" }

// bindingsOf returns the objects that give a user the role. A releaser for some pools is a viewer with one more rule,
// because RBAC cannot take a permission away.
func bindingsOf(u User) []client.Object {
	bind := func(name, role string) *rbacv1.ClusterRoleBinding {
		return &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: nodeconfig.UsersNamespace, Name: u.Name}},
		}
	}
	if u.PoolSelector == "" {
		return []client.Object{bind(roleBindingName(u.Name), u.Role.ClusterRole())}
	}
	pools := poolsRoleName(u.Name)
	return []client.Object{
		bind(roleBindingName(u.Name), access.Viewer.ClusterRole()),
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: pools}, Rules: []rbacv1.PolicyRule{access.ReleaseSelectedPools.Rule(u.PoolSelector)}},
		bind(pools, pools),
	}
}

func deleteBindings(ctx context.Context, s *session.Session, user string) error {
	pools := metav1.ObjectMeta{Name: poolsRoleName(user)}
	for _, object := range []client.Object{
		&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: roleBindingName(user)}}, &rbacv1.ClusterRoleBinding{ObjectMeta: pools}, &rbacv1.ClusterRole{ObjectMeta: pools},
	} {
		if err := client.IgnoreNotFound(s.API.Delete(ctx, object)); err != nil {
			return err
		}
	}
	return nil
}
