{{if .NodeLocalAPI -}}
# It has the Secrets with the scripts of PoolRuns, and the pods that run them.
apiVersion: v1
kind: Namespace
metadata:
  name: yurtadm-runs
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:pool-run
rules:
- {apiGroups: [apps.yurtadm.io], resources: [poolruns], verbs: [list, watch, delete]}
- {apiGroups: [apps.yurtadm.io], resources: [poolruns/status], verbs: [update]}
# The admission plugin OwnerReferencesPermissionEnforcement requires delete to set an owner.
- {apiGroups: [apps.yurtadm.io], resources: [noderuns], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:pool-run
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:pool-run"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:pool-run
  namespace: yurtadm-runs
rules:
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:pool-run
  namespace: yurtadm-runs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:pool-run"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:cluster-lock
  namespace: kube-system
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [yurtadm-lock], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:cluster-lock
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:cluster-lock"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
# A PoolRun is root on its hosts, and a NodeRun makes the controller act on one. So a role that may write every object
# of this API group is not enough for either. The garbage collector changes only metadata.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pool-run.apps.yurtadm.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps.yurtadm.io], apiVersions: ["*"], resources: [poolruns, noderuns], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: not-the-controller
    expression: >-
      request.resource.resource != "noderuns" || request.userInfo.username != "system:serviceaccount:kube-system:yurt-daemon-controller"
  - name: not-the-garbage-collector
    expression: >-
      request.operation != "UPDATE" || request.userInfo.username != "system:serviceaccount:kube-system:generic-garbage-collector"
  validations:
  - expression: authorizer.group("management.yurtadm.io").resource("hosts").check("exec").allowed()
    reason: Forbidden
    message: running a script on hosts requires the RBAC permission "exec hosts" in the API group management.yurtadm.io
  - expression: >-
      !request.userInfo.?groups.orValue([]).exists(name, name in ["system:nodes", "system:bootstrappers"]) &&
      !(has(request.userInfo.extra) && "authentication.kubernetes.io/pod-name" in request.userInfo.extra)
    reason: Forbidden
    message: a node or a pod may not run a script on hosts
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pool-run.apps.yurtadm.io
spec:
  policyName: pool-run.apps.yurtadm.io
  validationActions: [Deny]
{{end -}}
