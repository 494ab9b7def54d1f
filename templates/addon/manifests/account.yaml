apiVersion: v1
kind: ServiceAccount
metadata:
  name: yurt-daemon-controller
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yurt-daemon-controller:leader-election
  namespace: kube-system
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [yurt-daemon-controller], verbs: [get, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurt-daemon-controller:leader-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "yurt-daemon-controller:leader-election"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
