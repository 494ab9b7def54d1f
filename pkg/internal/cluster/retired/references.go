package retired

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons/settings"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// keepReferenced keeps what the pods of the remaining daemons need in order to start, and their permissions. An offline
// node still runs an earlier revision, and returns to it if its update fails.
func (d *decision) keepReferenced(candidates []candidate) {
	for _, daemon := range lists.Filter(d.daemons, func(daemon daemons.Daemon) bool { return !d.result.Has(daemon.Key()) }) {
		reason, templates := "the daemon "+daemon.Name+" still uses it", d.running[daemon.Key()]
		// BeforeRollouts means that the daemons of the images in use are about to get new templates.
		switch {
		case !d.BeforeRollouts || !d.daemonsAndPoolAppsInUse.Has(daemon.Key()):
			templates = slices.Concat(templates, daemon.SpecTemplates())
		case daemon.Status.Offline > 0:
			reason, templates = "the daemon "+daemon.Name+" may still use it on an offline node", slices.Concat(templates, daemon.SpecTemplates())
		default:
			continue
		}
		for _, template := range templates {
			for _, id := range referencedBy(daemon.Namespace, template) {
				d.keepReasons[id] = cmp.Or(d.keepReasons[id], reason)
			}
		}
		d.keepReasons[newID(namespaceKind, "", daemon.Namespace)] = reason
	}
	d.keepForEssentialWorkloads(candidates)
	d.keepForRemainingWorkloads(candidates)
	for _, c := range lists.Filter(candidates, func(c candidate) bool { return c.Group == rbacv1.GroupName }) {
		var binding rbacv1.RoleBinding // A ClusterRoleBinding has the same fields, and a role has no subjects.
		if runtime.DefaultUnstructuredConverter.FromUnstructured(c.live.Object, &binding) != nil {
			continue
		}
		role := ID{rbacv1.GroupName, binding.RoleRef.Kind, binding.Namespace, binding.RoleRef.Name}
		if role.Kind == "ClusterRole" {
			role.Namespace = ""
		}
		for _, subject := range binding.Subjects {
			account := ID{Kind: subject.Kind, Namespace: cmp.Or(subject.Namespace, binding.Namespace), Name: subject.Name}
			// If an image in use has the ServiceAccount, then that image revokes the permission.
			if reason := d.keepReasons[account]; reason != "" && !d.objectsInUse.has(account) {
				d.keepReasons[c.ID], d.keepReasons[role] = reason, reason
			}
		}
	}
}

// keepForEssentialWorkloads covers a workload that no image has, and that stays because the cluster may need it.
func (d *decision) keepForEssentialWorkloads(candidates []candidate) {
	for _, c := range lists.Filter(candidates, func(c candidate) bool { return c.Group == appsv1.GroupName }) {
		fields, hasTemplate, _ := unstructured.NestedMap(c.live.Object, "spec", "template")
		var template corev1.PodTemplateSpec
		isKept := isNeededByCluster(c.ID) || configuresCNI(c.live)
		if !isKept || !hasTemplate || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &template) != nil {
			continue
		}
		for _, id := range append(referencedBy(c.Namespace, &template), newID(namespaceKind, "", c.Namespace)) {
			d.keepReasons[id] = cmp.Or(d.keepReasons[id], c.String()+" still uses it")
		}
	}
}

func referencedBy(namespace string, template *corev1.PodTemplateSpec) []ID {
	ids := []ID{
		{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: template.Spec.ServiceAccountName},
		{Group: "scheduling.k8s.io", Kind: "PriorityClass", Name: template.Spec.PriorityClassName},
	}
	if class := template.Spec.RuntimeClassName; class != nil {
		ids = append(ids, ID{Group: "node.k8s.io", Kind: "RuntimeClass", Name: *class})
	}
	for _, secret := range template.Spec.ImagePullSecrets {
		ids = append(ids, ID{Kind: string(settings.Secret), Namespace: namespace, Name: secret.Name})
	}
	for _, r := range settings.ReferencedBy(namespace, template) {
		ids = append(ids, ID{Kind: string(r.Kind), Namespace: r.Namespace, Name: r.Name})
	}
	return ids
}
