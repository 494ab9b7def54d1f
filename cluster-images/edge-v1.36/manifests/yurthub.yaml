# What yurthub needs beyond a kubelet's permissions. It uses the node's credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-hub
rules:
- apiGroups: [apps.openyurt.io]
  resources: [nodepools]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
# It drops an event from its cache once the API no longer has it.
- apiGroups: [""]
  resources: [events]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: yurt-hub
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
# It selects its ConfigMaps by label, so the rule cannot name them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-hub
  namespace: kube-system
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-hub
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: yurt-hub
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:nodes
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: yurt-hub-cfg
  namespace: kube-system
  labels:
    openyurt.io/configmap-name: yurt-hub-cfg
data:
  # The kubelet, kube-proxy and CoreDNS are cached without being named here.
  cache_agents: ""
