# Answers the DNS queries of the pods on its own node. yurtadm writes the Service kube-dns.
apiVersion: apps.yurtadm.io/v1alpha1
kind: UnitedDaemonSet
metadata:
  name: coredns
  namespace: kube-system
spec:
  sequence: {group: system, position: 50}
  strategy:
    # A node has no other DNS server, so the new pod must be ready before the old one stops.
    maxSurge: 10%
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: coredns
      labels:
        app.kubernetes.io/name: coredns
        k8s-app: kube-dns
    spec:
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      automountServiceAccountToken: false
      dnsPolicy: Default
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        sysctls:
        - {name: net.ipv4.ip_unprivileged_port_start, value: "53"}
      containers:
      - name: coredns
        image: registry.k8s.io/coredns/coredns
        args: [-conf, /etc/coredns/Corefile]
        env:
        - name: DNS_DOMAIN
          valueFrom:
            configMapKeyRef: {name: yurtadm-network, key: dnsDomain}
        # A transparent huge page takes 2 MiB even if little of it is used.
        - {name: GODEBUG, value: disablethp=1}
        # The heap grows by half between collections, instead of doubling.
        - {name: GOGC, value: "50"}
        ports:
        - {name: dns, containerPort: 53, protocol: UDP}
        - {name: dns-tcp, containerPort: 53, protocol: TCP}
        startupProbe:
          httpGet: {port: 8181, path: /ready}
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 600
        # Not /ready, because a restart would lose the records that an offline node needs.
        livenessProbe:
          tcpSocket: {port: 53}
          periodSeconds: 30
          timeoutSeconds: 5
        resources:
          requests: {cpu: 20m, memory: 32Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
            # The upstream binary has this as a file capability, and does not start without it.
            add: [NET_BIND_SERVICE]
        volumeMounts:
        - {name: config, mountPath: /etc/coredns, readOnly: true}
      # Makes the host's API view available at 127.0.0.1:7444 in this pod, and the host's resolvers at
      # 127.0.0.1:5301. It must run as the same user as CoreDNS, because they may share port 53.
      - name: relay
        image: yurtadm.local/yurt-node
        command: [/usr/local/bin/yurt-node, relay]
        env:
        - {name: GODEBUG, value: disablethp=1}
        resources:
          requests: {cpu: 1m, memory: 8Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: view, mountPath: /run/yurtadm/view, readOnly: true}
      volumes:
      - name: view
        hostPath: {path: /run/yurtadm/view, type: DirectoryOrCreate}
      - name: config
        configMap: {name: coredns}
