{{- if .NodeLocalAPI -}}
apiVersion: v1
kind: Namespace
metadata:
  name: yurtadm-applications
---
# The controller impersonates this account to run Helm. A chart may have objects of any kind, roles included.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: installer
  namespace: yurtadm-applications
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:installer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {kind: ServiceAccount, namespace: yurtadm-applications, name: installer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:application
  namespace: yurtadm-applications
rules:
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [installer], verbs: [impersonate]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:application
  namespace: yurtadm-applications
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:application"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:application
rules:
- {apiGroups: [apps.yurtadm.io], resources: [poolreleases], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [apps.yurtadm.io], resources: [poolapplications], verbs: [get, list, watch]}
- {apiGroups: [apps.yurtadm.io], resources: [daemonpoolstatuses], verbs: [get]}
- {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:application
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:application"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
# Keeps the pods of a per-pool application's namespace on that pool's nodes, and labels them and their workloads for
# the controller. A DaemonSet needs the selector itself, or it would create a pod for every node of the cluster.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: pool-placement.apps.yurtadm.io
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
      - {key: apps.yurtadm.io/application, operator: Exists}
      - {key: apps.yurtadm.io/pool, operator: Exists}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE]}
  variables:
  - name: application
    expression: string(namespaceObject.metadata.labels["apps.yurtadm.io/application"])
  - name: pool
    expression: string(namespaceObject.metadata.labels["apps.yurtadm.io/pool"])
  - name: path
    expression: 'request.kind.kind == "Pod" ? "/spec/nodeSelector" : "/spec/template/spec/nodeSelector"'
  - name: hasSelector
    expression: 'request.kind.kind == "Pod" ? has(object.spec.nodeSelector) : has(object.spec.template.spec.nodeSelector)'
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{metadata: Object.metadata{labels: {
          "apps.yurtadm.io/application": string(variables.application), "apps.yurtadm.io/pool": string(variables.pool)}}}
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !(request.kind.kind in ["Pod", "DaemonSet"]) ? [] : variables.hasSelector
          ? [JSONPatch{op: "add", path: string(variables.path) + "/apps.openyurt.io~1nodepool", value: variables.pool}]
          : [JSONPatch{op: "add", path: string(variables.path), value: {"apps.openyurt.io/nodepool": string(variables.pool)}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: pool-placement.apps.yurtadm.io
spec:
  policyName: pool-placement.apps.yurtadm.io
{{- end}}
