# Turns Services into nftables rules. yurtadm writes the ConfigMap kube-proxy, which points it at
# the host's API view.
apiVersion: apps.yurtadm.io/v1alpha1
kind: UnitedDaemonSet
metadata:
  name: kube-proxy
  namespace: kube-system
spec:
  sequence: {group: system, position: 40}
  strategy:
    maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-proxy
        k8s-app: kube-proxy
    spec:
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      hostNetwork: true
      automountServiceAccountToken: false
      containers:
      - name: kube-proxy
        image: registry.k8s.io/kube-proxy
        command: [/usr/local/bin/kube-proxy]
        args:
        - --config=/var/lib/kube-proxy/config.conf
        - --hostname-override=$(NODE_NAME)
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        # A transparent huge page takes 2 MiB even if little of it is used.
        - {name: GODEBUG, value: disablethp=1}
        # The heap grows by half between collections, instead of doubling.
        - {name: GOGC, value: "50"}
        startupProbe:
          httpGet: {host: 127.0.0.1, port: 10256, path: /livez}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 600
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          # It sets the kernel's conntrack limits.
          privileged: true
        volumeMounts:
        - {name: config, mountPath: /var/lib/kube-proxy, readOnly: true}
      volumes:
      - name: config
        configMap: {name: kube-proxy}
