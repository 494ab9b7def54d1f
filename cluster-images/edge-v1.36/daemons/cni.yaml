# Installs the CNI plugins and their configuration on every node.
apiVersion: apps.yurtadm.io/v1alpha1
kind: UnitedDaemonSet
metadata:
  name: cni
  namespace: kube-system
spec:
  sequence: {group: system, position: 20}
  strategy:
    maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cni
    spec:
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
      - name: install
        image: yurtadm.local/cni-plugins
        command: [/usr/local/bin/yurt-node, install]
        env:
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
          requests: {cpu: 5m, memory: 16Mi}
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            # If the plugins were unpacked manually, their directory may be owned by another user.
            add: [DAC_OVERRIDE, FOWNER]
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: plugins, mountPath: /opt/cni/bin}
        - {name: config, mountPath: /etc/cni/net.d}
        - {name: network, mountPath: /var/lib/yurtadm/network, readOnly: true}
        - {name: pod, mountPath: /run/pod}
      volumes:
      - name: plugins
        hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}
      - name: config
        hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
      - name: network
        hostPath: {path: /var/lib/yurtadm/network, type: DirectoryOrCreate}
      - name: pod
        emptyDir: {}
      # Never mounted. The kubelet does not fetch the ConfigMaps of a pod that waits for the network, unless
      # another pod refers to them too. CoreDNS's mount would then fail, and back off for up to as long as it
      # had waited.
      - name: coredns
        configMap: {name: coredns, optional: true}
