{{if .NodeLocalAPI -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:edge
rules:
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, list, watch]}
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
- apiGroups: [certificates.k8s.io]
  resources: [signers]
  resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
  verbs: [approve]
# It issues yurthub's serving certificates itself, so that the cluster's CA does not.
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/status], verbs: [update]}
- {apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [kubernetes.io/kubelet-serving], verbs: [sign]}
- {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [get]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, create, patch]}
# Pods are patched to outlast their node's silence, and deleted only when their node is replaced.
- {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:edge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:edge"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:edge
  namespace: kube-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [yurtadm-nodes], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [yurtadm-removed-nodes], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:edge
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:edge"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:ask-to-join
rules:
- {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:ask-to-join
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurtadm:ask-to-join"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:yurtadm"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:read-pools
rules:
- {apiGroups: [apps.openyurt.io], resources: [nodepools], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:read-pools
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurtadm:read-pools"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:yurtadm"}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# What a node needs in order to find its cluster, and its pool's programs.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurtadm:read-node-settings
  namespace: kube-system
rules:
- {apiGroups: [apps.yurtadm.io], resources: [uniteddaemonsets], resourceNames: [programs], verbs: [get]}
- {apiGroups: [apps.yurtadm.io], resources: [daemonpoolstatuses], verbs: [get]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [yurtadm-nodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurtadm:read-node-settings
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurtadm:read-node-settings"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:yurtadm"}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurtadm:read-removed-nodes
  namespace: kube-system
rules:
- {apiGroups: [""], resources: [configmaps], resourceNames: [yurtadm-removed-nodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurtadm:read-removed-nodes
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurtadm:read-removed-nodes"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
---
# What a node is, and so what it is given, is the cluster's to say.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: node-identity.yurtadm.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: by-a-node
    expression: '"system:nodes" in request.userInfo.groups'
  variables:
  - name: changed
    expression: >-
      ["apps.openyurt.io/nodepool", "openyurt.io/is-edge-worker", "yurtadm.io/site", "yurtadm.io/programs"].filter(key,
        object.metadata.?labels[?key] != (oldObject == null ? optional.none() : oldObject.metadata.?labels[?key])) +
      ["yurtadm.io/joined-with-key", "apps.yurtadm.io/remote-shell"].filter(key,
        object.metadata.?annotations[?key] != (oldObject == null ? optional.none() : oldObject.metadata.?annotations[?key])) +
      ["podCIDR"].filter(key, object.?spec.?podCIDR != (oldObject == null ? optional.none() : oldObject.?spec.?podCIDR))
  validations:
  - expression: size(variables.changed) == 0
    reason: Forbidden
    messageExpression: '"a node may not set, change or remove its own " + variables.changed.join(", ")'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: node-identity.yurtadm.io
spec:
  policyName: node-identity.yurtadm.io
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: removed-nodes.yurtadm.io
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE]}
  matchConditions:
  - name: by-a-node
    expression: '"system:nodes" in request.userInfo.groups'
  validations:
  - expression: params.?data[?object.metadata.name].orValue("never removed") != ""
    reason: Forbidden
    message: this node was removed from the cluster; reset it and join again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: removed-nodes.yurtadm.io
spec:
  policyName: removed-nodes.yurtadm.io
  paramRef: {namespace: kube-system, name: yurtadm-removed-nodes, parameterNotFoundAction: Allow}
  validationActions: [Deny]
{{end -}}
