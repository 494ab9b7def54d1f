apiVersion: apps/v1
kind: Deployment
metadata:
  name: till
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: till}
  template:
    metadata:
      labels: {app.kubernetes.io/name: till}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      containers:
      - name: till
        image: yurtadm.local/till
        env:
        - {name: SHOP, value: {{ quote .Values.yurtadm.pool.name }}}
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
---
apiVersion: v1
kind: Service
metadata:
  name: till
spec:
  selector: {app.kubernetes.io/name: till}
  ports:
  - {name: http, port: 80, targetPort: http}
