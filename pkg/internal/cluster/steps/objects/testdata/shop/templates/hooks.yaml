{{- range list "pre-install" "post-install" "pre-upgrade" "post-upgrade" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ . }}
  annotations: {helm.sh/hook: {{ . }}, result: {{ $.Values.hookResult }}}
spec:
  restartPolicy: Never
  containers:
  - {name: hook, image: "example.com/shop:1"}
{{- end }}
