apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:pace
rules:
- {apiGroups: [apps.yurtadm.io], resources: [pacepolicies], verbs: [get, list, watch]}
- {apiGroups: [apps.yurtadm.io], resources: [pacepolicies/status], verbs: [update]}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:pace
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:pace"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
# Whoever may read or edit a namespace's workloads may do the same with its PacePolicies.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:view-pace
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- {apiGroups: [apps.yurtadm.io], resources: [pacepolicies], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:edit-pace
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- {apiGroups: [apps.yurtadm.io], resources: [pacepolicies], verbs: [create, update, patch, delete, deletecollection]}
---
# Puts a scheduling gate on the new pods of each PacePolicy's workload.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: pace.apps.yurtadm.io
spec:
  # A pod that starts unpaced is better than one that cannot be made.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: apps.yurtadm.io/v1alpha1, kind: PacePolicy}
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
      - {key: apps.yurtadm.io/daemon, operator: DoesNotExist}
  matchConditions:
  - name: of-the-workload
    expression: >-
      object.metadata.?ownerReferences.orValue([]).exists(owner,
        owner.?controller.orValue(false) && owner.apiVersion == 'apps/v1' &&
        (params.spec.targetRef.kind == 'DaemonSet'
          ? owner.kind == 'DaemonSet' && owner.name == params.spec.targetRef.name
          : owner.kind == 'ReplicaSet' &&
            owner.name == params.spec.targetRef.name + '-' + object.metadata.?labels[?'pod-template-hash'].orValue('')))
  # The controller may need these pods in order to run, and only the controller lifts gates.
  # Whatever sets up the pod network cannot use it, and so is on the host's.
  - name: not-needed-by-the-cluster
    expression: >-
      !object.spec.?hostNetwork.orValue(false) &&
      !(object.spec.?priorityClassName.orValue('') in ['system-node-critical', 'system-cluster-critical'])
  - name: to-be-scheduled
    expression: object.spec.?nodeName.orValue('') == ''
  - name: policy-in-force
    expression: >-
      !has(params.metadata.deletionTimestamp) &&
      !params.?status.?conditions.orValue([]).exists(condition, condition.reason == 'Conflict')
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        Object{
          metadata: Object.metadata{labels: {'apps.yurtadm.io/paced-by': string(params.metadata.name)}},
          spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: 'apps.yurtadm.io/pace'}]}
        }
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: pace.apps.yurtadm.io
spec:
  policyName: pace.apps.yurtadm.io
  # Every PacePolicy of the pod's namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
