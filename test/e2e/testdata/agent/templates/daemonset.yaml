apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  # Without yurtadm, this would replace every pod at once.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      containers:
      - name: agent
        image: {{ .Values.repository }}:{{ .Values.tag }}
        env:
        - {name: SETTING, value: {{ .Values.setting | quote }}}
        readinessProbe:
          httpGet: {path: /, port: 8080}
          periodSeconds: 1
          timeoutSeconds: 10
