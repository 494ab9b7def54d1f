apiVersion: sealer.io/v2
kind: Cluster
metadata:
  name: plant
  creationTimestamp: null
spec:
  image: edge:v1.36
  env:
  - SvcCIDR=10.100.0.0/20
  - GREETING=it's $(here) "twice"
  - DB_PASSWORD=planted-1
  appNames: [store, till]
  containerRuntime: {type: docker}
  hostAliases:
  - {ip: 10.0.0.2, hostnames: [db, db.example.com]}
  ssh: {passwd: planted-2, port: "22"}
  hosts:
  - IPS: [10.0.0.11]
    roles: [master]
    taints: [node-role.kubernetes.io/master-]
  - ips: [10.0.0.21]
    roles: [node, db]
    env: [data-dir=/data]
    ssh: {user: ops, pkPasswd: planted-3}
status: {}
---
kind: ClusterConfiguration
kubernetesVersion: v1.22.15
controlPlaneEndpoint: apiserver.cluster.local:6443
apiServer:
  timeoutForControlPlane: 4m
  extraArgs: {audit-log-maxage: 7, oidc-client-secret: planted-4}
---
apiVersion: kubeadm.k8s.io/v1beta3
kind: InitConfiguration
nodeRegistration:
  criSocket: /run/dockershim.sock
---
kind: KubeProxyConfiguration
mode: ipvs
---
apiVersion: sealer.io/v1
kind: Config
metadata: {name: login}
spec:
  path: manifests/login.yaml
  process: toSecret
  data: |
    word: planted-5
---
apiVersion: sealer.io/v1
kind: Plugin
metadata: {name: names}
spec: {type: HOSTNAME, action: PreInit}
---
apiVersion: sealer.io/v2
kind: Application
spec:
  launchApps: [store]
  configs:
  - name: store
    env: [SIZE=10, URL=postgres://store:planted-6@db/store]
    launch: {cmds: [kubectl apply -f store.yaml]}
    files:
    - {path: values.yaml, strategy: merge, data: "replicas: 2"}
