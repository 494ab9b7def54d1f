<?xml version="1.0" encoding="utf-8"?>
<zone target="ACCEPT">
  <short>yurtadm</short>
  <description>The pod network</description>
{{- range .Links}}
  <interface name="{{.}}"/>
{{- end}}
  <forward/>
</zone>
