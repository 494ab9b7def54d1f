apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata:
  name: shops
spec:
  image: dist/edge-v1.36.tar
  imageKey: cosign.pub
  ssh:
    user: ops
    port: 2222
    pk: ~/.ssh/id_ed25519
  hosts:
  - ips: [10.0.0.11, 10.0.0.12, 10.0.0.13]
    roles: [master]
  - ips: [10.1.0.5, till-7]
    roles: [node]
    pool: hangzhou
    labels:
      camera: "true"
    taints: ["site=shop:NoSchedule"]
    ssh:
      user: pi
      passwd: "0123456"
  pools:
  - name: hangzhou
    image: registry.example.com/site:v2
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking:
  podSubnet: 10.32.0.0/12
apiServer:
  extraArgs:
  - name: audit-log-maxage
    value: "7"
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 60
failSwapOn: false
syncFrequency: 30s
