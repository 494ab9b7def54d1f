{{if .NodeLocalAPI -}}
# The controller runs metrics-server here, if the cluster image has its PodTemplate.
apiVersion: v1
kind: Namespace
metadata:
  name: yurtadm-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:metrics
rules:
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [create]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1beta1.metrics.k8s.io], verbs: [get, update, delete]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [metrics-server], verbs: [list]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: ["yurtadm:metrics-server"], verbs: [get]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:metrics"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:metrics
  namespace: yurtadm-metrics
rules:
- {apiGroups: [""], resources: [podtemplates], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get, create, update]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:metrics
  namespace: yurtadm-metrics
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:metrics"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
{{end -}}
