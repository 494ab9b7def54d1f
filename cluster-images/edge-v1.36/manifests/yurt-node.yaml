# What yurt-node's API view serves to kube-proxy, CoreDNS and the pod network. It uses the node's credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:view
rules:
- apiGroups: [""]
  resources: [services, namespaces, nodes]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [servicecidrs]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:view
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: yurtadm:view
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# What yurt-node itself watches.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurtadm:yurt-node
  namespace: kube-system
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [yurtadm-nodes, yurtadm-removed-nodes]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurtadm:yurt-node
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: yurtadm:yurt-node
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
