# Connects the pod CIDRs of a site's nodes by VXLAN, and enforces NetworkPolicies.
apiVersion: apps.yurtadm.io/v1alpha1
kind: UnitedDaemonSet
metadata:
  name: pod-network
  namespace: kube-system
spec:
  sequence: {group: system, position: 30}
  strategy:
    # A node that goes offline during an upgrade still has a pod. A lock on the host lets only one of the two
    # work at a time.
    maxSurge: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pod-network
      annotations:
        # yurtadm status reports the nodes whose pod does not have this annotation.
        apps.yurtadm.io/fixes: vxlan-peers
    spec:
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
      - name: network
        image: yurtadm.local/yurt-node
        command: [/usr/local/bin/yurt-node, network]
        args:
        - --node-name=$(NODE_NAME)
        - --pod-subnet=$(POD_SUBNET)
        - --service-subnet=$(SERVICE_SUBNET)
        - --network-policy
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: POD_SUBNET
          valueFrom:
            configMapKeyRef: {name: yurtadm-network, key: podSubnet}
        - name: SERVICE_SUBNET
          valueFrom:
            configMapKeyRef: {name: yurtadm-network, key: serviceSubnet}
        # A transparent huge page takes 2 MiB even if little of it is used.
        - {name: GODEBUG, value: disablethp=1}
        # The program exits on failure, so an idle node needs no further probe.
        startupProbe:
          exec:
            command: [/usr/local/bin/yurt-node, ready]
          periodSeconds: 1
          timeoutSeconds: 10
          failureThreshold: 600
        resources:
          requests: {cpu: 10m, memory: 24Mi}
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            add: [NET_ADMIN]
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: network, mountPath: /var/lib/yurtadm/network}
        - {name: addresses, mountPath: /run/yurtadm/ipam, readOnly: true}
        - {name: pod, mountPath: /run/pod}
      volumes:
      - name: network
        hostPath: {path: /var/lib/yurtadm/network, type: DirectoryOrCreate}
      - name: addresses
        hostPath: {path: /run/yurtadm/ipam, type: DirectoryOrCreate}
      - name: pod
        emptyDir: {}
