apiVersion: sealer.aliyun.com/v1alpha1
kind: Cluster
metadata:
  name: depot
spec:
  image: edge:v1.36
  provider: BAREMETAL
  network: {podCIDR: 100.64.0.0/10, svcCIDR: 10.96.0.0/22}
  certSANS: [api.example.com]
  masters:
    ipList: [10.0.0.11]
  nodes:
    count: 2
    ipList: [10.0.0.21, 10.0.0.22]
