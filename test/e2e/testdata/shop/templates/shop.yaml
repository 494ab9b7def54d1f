apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: shop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shop}
      # The pod restarts whenever the chart is rendered and applied again.
      annotations: {nonce: {{ randAlpha 8 | quote }}, greeting: {{ .Values.greeting | quote }}}
    spec:
      nodeName: edge3
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: example.com/shop:1
        command: [sh, -c, {{ .Files.Get "serve.sh" | quote }}, $(POD)]
        env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: {helm.sh/hook: pre-upgrade}
spec:
  template:
    spec:
      nodeName: edge3
      restartPolicy: Never
      containers:
      - {name: migrate, image: "example.com/shop:1", command: [sh, -c, sleep 5]}
