apiVersion: apps.yurtadm.io/v1alpha1
kind: UnitedDaemonSet
metadata:
  name: {{.Name}}
  namespace: kube-system
spec:
  sequence: {group: system, position: 10}
  strategy:
    waves: [{upTo: 1}, {upTo: 100%}]
    maxUnavailable: 10%
    # A move includes the download, perhaps over a thin link.
    progressDeadline: 2h
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{.Name}}
      annotations:
        app.kubernetes.io/version: {{printf "%q" .Version}}
    spec:
      nodeSelector:
        {{.Label}}: managed
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      hostNetwork: true
      automountServiceAccountToken: false
      initContainers:
      - name: stage
        image: {{printf "%q" .Stager}}
        command: [/usr/local/bin/yurt-node, stage, "--attempt=$(POD_UID)"]
        env:
        - name: POD_UID
          valueFrom:
            fieldRef: {fieldPath: metadata.uid}
        - name: {{.Variable}}
          value: {{printf "%q" .Offer}}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: releases, mountPath: {{.Dir}}}
      containers:
      - name: idle
        image: {{printf "%q" .Pause}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      volumes:
      - name: releases
        hostPath: {path: {{.Dir}}, type: Directory}
