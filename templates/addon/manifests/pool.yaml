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
{{- if .NodePools}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodepool-deletion.yurtadm.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps.openyurt.io], apiVersions: ["*"], resources: [nodepools], operations: [DELETE]}
  variables:
  - name: nodes
    expression: oldObject.?status.?nodes.orValue([])
  validations:
  - expression: size(variables.nodes) == 0
    reason: Forbidden
    messageExpression: >-
      "pool " + oldObject.metadata.name + " still has nodes, such as " + string(variables.nodes[0]) + "; move them first with yurtadm pool move"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodepool-deletion.yurtadm.io
spec:
  policyName: nodepool-deletion.yurtadm.io
  validationActions: [Deny]
{{- end}}
