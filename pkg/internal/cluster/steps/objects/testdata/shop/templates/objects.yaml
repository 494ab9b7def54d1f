apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson .Values.extraLabels }}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers:
      - {name: shop, image: "example.com/shop:1", args: [{{ .Values.colour }}]}
---
apiVersion: example.com/v1
kind: Till
metadata: {name: front}
spec:
  revision: {{ .Release.Revision }}
  upgrade: {{ .Release.IsUpgrade }}
  aggregation: {{ .Capabilities.APIVersions.Has "apiregistration.k8s.io/v1" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}-reader
{{- if .Values.banner }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: banner}
data: {text: "on"}
{{- end }}
