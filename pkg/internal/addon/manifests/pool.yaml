apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:pool
{{- if .NodePools}}
rules:
- {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [apps.openyurt.io], resources: [nodepools/status], verbs: [update]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- else}}
rules: []
{{- end}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:pool
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:pool"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
