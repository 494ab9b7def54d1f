apiVersion: v1
kind: ServiceAccount
metadata:
  name: pod-network
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:pod-network
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:pod-network
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: yurtadm:pod-network
subjects:
- kind: ServiceAccount
  name: pod-network
  namespace: kube-system
