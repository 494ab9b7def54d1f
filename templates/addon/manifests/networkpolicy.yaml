{{if .NodeLocalAPI -}}
# It has a ConfigMap with the NetworkPolicy rules of each site.
apiVersion: v1
kind: Namespace
metadata:
  name: yurtadm-network-policy
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:network-policy
rules:
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:network-policy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:network-policy"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:network-policy
  namespace: yurtadm-network-policy
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:network-policy
  namespace: yurtadm-network-policy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:network-policy"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurtadm:read-rules
  namespace: yurtadm-network-policy
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurtadm:read-rules
  namespace: yurtadm-network-policy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurtadm:read-rules"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
{{end -}}
