apiVersion: v1
kind: Namespace
metadata:
  name: yurtadm-local-storage
  labels:
    # The helper pods mount a directory of the host.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: local-path-provisioner, namespace: yurtadm-local-storage}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "yurtadm:local-path-provisioner"}
rules:
- {apiGroups: [""], resources: [nodes, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, update, delete]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "yurtadm:local-path-provisioner"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "yurtadm:local-path-provisioner"}
subjects:
- {kind: ServiceAccount, namespace: yurtadm-local-storage, name: local-path-provisioner}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: local-path-provisioner, namespace: yurtadm-local-storage}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: local-path-provisioner, namespace: yurtadm-local-storage}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: local-path-provisioner}
subjects:
- {kind: ServiceAccount, namespace: yurtadm-local-storage, name: local-path-provisioner}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: local-path-provisioner
  namespace: yurtadm-local-storage
  labels:
    app.kubernetes.io/name: local-path-provisioner
spec:
  # It has no leader election.
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: local-path-provisioner
  template:
    metadata:
      labels:
        app.kubernetes.io/name: local-path-provisioner
      annotations:
        # The provisioner reads this once. Unlike a ConfigMap, an annotation restarts it when it changes.
        yurtadm.io/helper-pod: |
          apiVersion: v1
          kind: Pod
          metadata: {name: volume-helper}
          spec:
            priorityClassName: system-node-critical
            hostNetwork: true
            automountServiceAccountToken: false
            enableServiceLinks: false
            tolerations: [{operator: Exists}]
            containers:
            - name: helper-pod
              image: {{quote .HelperImage}}
              imagePullPolicy: IfNotPresent
              volumeMounts:
              - {name: index, mountPath: /yurtadm-volume-index}
              - {name: host, mountPath: /yurtadm-host, readOnly: true, recursiveReadOnly: IfPossible}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                runAsUser: 0
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL], add: [DAC_OVERRIDE, FOWNER]}
                seccompProfile: {type: RuntimeDefault}
            volumes:
            - {name: index, hostPath: {path: {{quote .DefaultDir}}, type: DirectoryOrCreate}}
            - {name: host, hostPath: {path: /, type: Directory}}
    spec:
      serviceAccountName: local-path-provisioner
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: provisioner
        image: {{quote .Image}}
        imagePullPolicy: IfNotPresent
        command: [/usr/local/bin/local-path-provisioner, start]
        args:
        - --provisioner-name={{.Provisioner}}
        - --namespace=yurtadm-local-storage
        - --service-account-name=default
        - --helper-pod-file=/etc/helper/pod.yaml
        - --allow-unsafe-helper-pod-template
        # A volume on an offline node occupies a worker for two minutes, at each attempt to delete it.
        - --worker-threads=32
        # Each worker polls its helper pod once a second.
        - --kube-client-qps=50
        - --kube-client-burst=100
        # Its health server would listen on all of the host's addresses, and only an invalid port turns it off.
        - --health-port=-1
        - >-
          --config={"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [{{quote .Dir}}]}],
          "setupCommand": "/usr/local/bin/volume-helper", "teardownCommand": "/usr/local/bin/volume-helper"}
        env:
        - {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
        - {name: KUBERNETES_SERVICE_PORT, value: "7445"}
        volumeMounts:
        - {name: helper, mountPath: /etc/helper, readOnly: true}
        resources:
          requests: {cpu: 5m, memory: 32Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
      volumes:
      - name: helper
        downwardAPI:
          items:
          - path: pod.yaml
            fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['yurtadm.io/helper-pod']"}
