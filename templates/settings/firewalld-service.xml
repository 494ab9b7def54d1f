<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>yurtadm</short>
  <description>The ports of a Kubernetes host that yurtadm set up</description>
{{- range .TCP}}
  <port protocol="tcp" port="{{.}}"/>
{{- end}}
{{- range .UDP}}
  <port protocol="udp" port="{{.}}"/>
{{- end}}
</service>
