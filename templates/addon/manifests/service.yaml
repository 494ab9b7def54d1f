{{if .NodeLocalAPI -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurt-daemon-controller:service
rules:
- {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [services/status], verbs: [patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurt-daemon-controller:service
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurt-daemon-controller:service"}
subjects:
- {kind: ServiceAccount, namespace: kube-system, name: yurt-daemon-controller}
---
# A node watches only the Services and EndpointSlices with its site's label or with ALL, so each needs one. The
# controller labels those that this policy misses. Only it labels Kubernetes' own Service, as a signal to the nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: service-site.yurtadm.io
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
    - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: has-no-site
    expression: object.metadata.?labels[?"yurtadm.io/site"].orValue("") == ""
  - name: not-the-api
    expression: '!(request.kind.kind == "Service" && request.namespace == "default" && object.metadata.?name.orValue("") == "kubernetes")'
  variables:
  - name: site
    expression: >-
      has(namespaceObject.metadata.labels) && "apps.yurtadm.io/pool" in namespaceObject.metadata.labels &&
      "yurtadm.io/site" in namespaceObject.metadata.labels ? string(namespaceObject.metadata.labels["yurtadm.io/site"]) : "ALL"
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        has(object.metadata.labels)
          ? [JSONPatch{op: "add", path: "/metadata/labels/yurtadm.io~1site", value: variables.site}]
          : [JSONPatch{op: "add", path: "/metadata/labels", value: {"yurtadm.io/site": string(variables.site)}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: service-site.yurtadm.io
spec:
  policyName: service-site.yurtadm.io
{{end -}}
