apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hello
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: hello}
  template:
    metadata:
      labels: {app.kubernetes.io/name: hello}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: apps.openyurt.io/nodepool, operator: Exists}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
      - name: hello
        image: yurtadm.local/hello
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /, port: http}
          periodSeconds: 2
        resources:
          requests: {cpu: 1m, memory: 8Mi}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          readOnlyRootFilesystem: true
          runAsNonRoot: true
