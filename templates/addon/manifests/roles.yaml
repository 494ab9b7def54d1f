{{- define "viewer" -}}
- {apiGroups: [management.yurtadm.io], resources: [state], verbs: [get]}
- apiGroups: [apps.yurtadm.io]
  resources: [daemonpoolstatuses, noderuns, pacepolicies, poolapplications, poolreleases, poolrollouts, poolruns, uniteddaemonsets]
  verbs: [get, list, watch]
- {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [controllerrevisions, daemonsets], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list]}
- {apiGroups: [""], resources: [events], verbs: [get, list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [yurtadm-history], verbs: [get]}
{{- end -}}
# The API group management.yurtadm.io has no objects. The management API on the control planes checks its permissions.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
{{template "viewer"}}
---
# It may write no object: whoever may edit a daemon can run any code.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm-releaser
rules:
{{template "viewer"}}
- {apiGroups: [management.yurtadm.io], resources: [pools], verbs: [release]}
---
# A Clusterfile or an image may contain objects of any kind, roles included.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm-admin
rules:
- {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
- {nonResourceURLs: ["*"], verbs: ["*"]}
