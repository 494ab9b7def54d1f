apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:daemon
rules:
- {apiGroups: [apps.yurtadm.io], resources: [uniteddaemonsets], verbs: [get, list, watch, patch]}
- {apiGroups: [apps.yurtadm.io], resources: [uniteddaemonsets/status, uniteddaemonsets/finalizers, poolrollouts/status], verbs: [update]}
- {apiGroups: [apps.yurtadm.io], resources: [daemonpoolstatuses], verbs: [list, watch, create, update, delete]}
- {apiGroups: [apps.yurtadm.io], resources: [poolrollouts], verbs: [get, list, watch]}
- {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
# A pod is patched only to correct its hash when its DaemonSet is handed back.
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:daemon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:daemon"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:node-leases
  namespace: kube-node-lease
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:node-leases
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:node-leases"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
# Whoever may read or edit a namespace's DaemonSets may do the same with its UnitedDaemonSets.
# PoolRollouts and per-pool applications have no namespace, so only a ClusterRoleBinding grants those.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:view-daemons
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [apps.yurtadm.io], resources: [uniteddaemonsets, daemonpoolstatuses, poolrollouts, poolapplications, poolreleases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:edit-daemons
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- {apiGroups: [apps.yurtadm.io], resources: [uniteddaemonsets, poolrollouts], verbs: [create, update, patch, delete, deletecollection]}
---
# Keeps an adopted DaemonSet OnDelete and off the nodes that its UnitedDaemonSet has taken, whoever
# writes it. Only setting the annotation adopted-by to "" ends this.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: adoption.apps.yurtadm.io
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: adopted
    expression: >-
      object.metadata.?annotations[?"apps.yurtadm.io/adopted-by"].orValue(
        oldObject == null ? "" : oldObject.metadata.?annotations[?"apps.yurtadm.io/adopted-by"].orValue("")) != ""
  variables:
  - name: daemon
    expression: >-
      has(object.metadata.annotations) && "apps.yurtadm.io/adopted-by" in object.metadata.annotations
        ? object.metadata.annotations["apps.yurtadm.io/adopted-by"]
        : oldObject.metadata.annotations["apps.yurtadm.io/adopted-by"]
  - name: strategy
    expression: >-
      object.metadata.?annotations[?"apps.yurtadm.io/update-strategy"].orValue(
        oldObject == null ? "RollingUpdate" : oldObject.metadata.?annotations[?"apps.yurtadm.io/update-strategy"].orValue("RollingUpdate"))
  - name: untaken
    expression: >-
      {"key": "daemons.node-restriction.kubernetes.io/" + string(variables.daemon) + ".taken", "operator": "DoesNotExist"}
  - name: terms
    expression: >-
      "/spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/"
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{
          metadata: Object.metadata{annotations: {
            "apps.yurtadm.io/adopted-by": string(variables.daemon),
            "apps.yurtadm.io/update-strategy": string(variables.strategy)}},
          spec: Object.spec{
            updateStrategy: Object.spec.updateStrategy{type: "OnDelete"},
            template: Object.spec.template{spec: Object.spec.template.spec{
              affinity: Object.spec.template.spec.affinity{nodeAffinity: Object.spec.template.spec.affinity.nodeAffinity{}}}}}}
  # Terms are alternatives, so each needs the requirement. An empty term matches no node, and stays so.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !has(object.spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution)
          ? [JSONPatch{
              op: "add",
              path: "/spec/template/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution",
              value: {"nodeSelectorTerms": [{"matchExpressions": [variables.untaken]}]}}]
          : object.spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms.transformList(i, term,
              has(term.matchExpressions) ? !term.matchExpressions.exists(e, e.key == variables.untaken.key) : has(term.matchFields),
              has(term.matchExpressions)
                ? JSONPatch{op: "add", path: variables.terms + string(i) + "/matchExpressions/-", value: variables.untaken}
                : JSONPatch{op: "add", path: variables.terms + string(i) + "/matchExpressions", value: [variables.untaken]})
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: adoption.apps.yurtadm.io
spec:
  policyName: adoption.apps.yurtadm.io
