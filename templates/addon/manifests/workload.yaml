apiVersion: apps/v1
kind: Deployment
metadata:
  name: yurt-daemon-controller
  namespace: kube-system
  labels:
    app.kubernetes.io/name: yurt-daemon-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: yurt-daemon-controller
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: yurt-daemon-controller
    spec:
      serviceAccountName: yurt-daemon-controller
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      # Unlike required anti-affinity, this lets both replicas share a host when there is only one.
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: yurt-daemon-controller
      nodeSelector:
        kubernetes.io/os: linux
      {{- if .NodeLocalAPI}}
        node-role.kubernetes.io/control-plane: ""
      hostNetwork: true
      {{- end}}
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      {{- if .NodeLocalAPI}}
      - {key: node.kubernetes.io/not-ready, operator: Exists}
      - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      {{- end}}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: {{quote .Image}}
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/yurt-daemon-controller]
        args:
        - {{quote (print "--pause-image=" .PauseImage)}}
        {{- if .NodePools}}
        - --node-pools
        {{- end}}
        {{- if .NodeLocalAPI}}
        - --edge
        - --applications
        # Replicas may share a host, so only the leader listens. One that hangs loses the lead.
        - --metrics-address=127.0.0.1:7448
        - --health-address=0
        {{- else}}
        - --metrics-address=:8080
        - --health-address=:8081
        ports:
        - {name: metrics, containerPort: 8080}
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 5
          failureThreshold: 6
        {{- end}}
        env:
        # By default a watch on an API server that has lost power hangs for 45 seconds.
        - {name: HTTP2_READ_IDLE_TIMEOUT_SECONDS, value: "4"}
        - {name: HTTP2_PING_TIMEOUT_SECONDS, value: "5"}
        {{- if .NodeLocalAPI}}
        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
        - {name: KUBERNETES_SERVICE_PORT, value: "7445"}
        {{- end}}
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
