# It sets every field that adoption changes.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels: {app: agent}
    spec:
      nodeSelector:
        kwok.yurtadm.io/site: {{ .Release.Namespace }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: apps.openyurt.io/nodepool, operator: In, values: [a]}
            - matchExpressions:
              - {key: apps.openyurt.io/nodepool, operator: In, values: [{{ .Values.otherPool }}]}
            - matchFields:
              - {key: metadata.name, operator: In, values: [elsewhere]}
      containers:
      - name: agent
        image: {{ .Values.image | quote }}
        {{- if eq .Values.duplicates true }}
        # Charts that append their users' variables end up with these.
        env:
        - {name: LEVEL, value: info}
        - {name: LEVEL, value: debug}
        {{- end }}
