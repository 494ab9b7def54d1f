# The daemon controller makes a Deployment from the PodTemplate, and adds the certificates and the APIService.
# Nothing here conflicts with a user's own metrics-server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: metrics-server
  namespace: yurtadm-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:metrics-server
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
# With nodes/proxy of its own, the token could run commands at a kubelet's port, where no admission policy applies.
# A kubelet does not support impersonation.
- {apiGroups: [""], resources: [users], resourceNames: ["system:yurtadm:metrics-scraper"], verbs: [impersonate]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:metrics-server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurtadm:metrics-server"}
subjects:
- {kind: ServiceAccount, namespace: yurtadm-metrics, name: metrics-server}
---
# RBAC cannot limit nodes/proxy to a path, and a GET of /exec runs a command.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: metrics-scraper.yurtadm.io
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes/proxy], operations: [CONNECT]}
  matchConditions:
  - name: scraper
    expression: request.userInfo.username == "system:yurtadm:metrics-scraper"
  validations:
  # A name of the form NODE:PORT reaches any port of the node.
  - expression: has(object.path) && object.path == "/metrics/resource" && !request.name.contains(":")
    reason: Forbidden
    message: the metrics scraper may read only /metrics/resource of a kubelet
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: metrics-scraper.yurtadm.io
spec:
  policyName: metrics-scraper.yurtadm.io
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yurtadm:metrics-scraper
rules:
- {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yurtadm:metrics-scraper
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurtadm:metrics-scraper"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:yurtadm:metrics-scraper"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yurtadm:metrics-server
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, namespace: yurtadm-metrics, name: metrics-server}
---
apiVersion: v1
kind: Service
metadata:
  name: metrics-server
  namespace: yurtadm-metrics
spec:
  selector:
    app.kubernetes.io/name: metrics-server
  # A control plane that has a pod does not notice the failure of another.
  trafficDistribution: PreferSameNode
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: v1
kind: PodTemplate
metadata:
  name: metrics-server
  namespace: yurtadm-metrics
template:
  metadata:
    annotations:
      kubectl.kubernetes.io/default-container: metrics-server
    labels:
      app.kubernetes.io/name: metrics-server
  spec:
    serviceAccountName: metrics-server
    priorityClassName: system-cluster-critical
    terminationGracePeriodSeconds: 10
    enableServiceLinks: false
    dnsPolicy: Default
    nodeSelector:
      node-role.kubernetes.io/control-plane: ""
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: metrics-server
          # A new version starts beside the old one.
          matchLabelKeys: [pod-template-hash]
    tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
    securityContext:
      runAsNonRoot: true
      runAsUser: 65532
      runAsGroup: 65532
      seccompProfile: {type: RuntimeDefault}
    containers:
    # It answers in place of each kubelet, with what it has scraped through the API server.
    - name: gateway
      image: yurtadm.local/yurt-daemon-controller
      command: [/usr/local/bin/yurt-daemon-controller, metrics-gateway]
      args: ["--address=127.0.0.1:10251", --ca-file=/certs/gateway-ca.pem]
      resources:
        requests: {cpu: 5m, memory: 32Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
      - {name: certs, mountPath: /certs, readOnly: true}
    - name: metrics-server
      image: yurtadm.local/metrics-server
      args:
      - --secure-port=10250
      - --tls-cert-file=/certs/tls.crt
      - --tls-private-key-file=/certs/tls.key
      - --kubelet-certificate-authority=/certs/gateway-ca.pem
      - --kubelet-preferred-address-types=Hostname
      - --metric-resolution=15s
      env:
      - {name: HTTPS_PROXY, value: "http://127.0.0.1:10251"}
      - {name: NO_PROXY, value: $(KUBERNETES_SERVICE_HOST)}
      ports:
      - {name: https, containerPort: 10250}
      # It is ready once it has two samples.
      readinessProbe:
        httpGet: {path: /readyz, port: https, scheme: HTTPS}
        initialDelaySeconds: 15
        periodSeconds: 5
        timeoutSeconds: 5
      # It listens only when it has read all nodes and pods.
      livenessProbe:
        httpGet: {path: /livez, port: https, scheme: HTTPS}
        initialDelaySeconds: 120
        periodSeconds: 30
        timeoutSeconds: 10
      resources:
        requests: {cpu: 20m, memory: 64Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
      - {name: certs, mountPath: /certs, readOnly: true}
    volumes:
    - name: certs
      secret: {secretName: metrics-server}
