apiVersion: yurtadm.io/v1alpha2
image:
  kubernetes: v1.36.8
  name: site-v1
  root:
    digest: sha256:1111111111111111111111111111111111111111111111111111111111111111
    mediaType: application/vnd.oci.image.index.v1+json
    size: 3180
kind: ClusterRecord
launched:
- inputs: sha256:3333333333333333333333333333333333333333333333333333333333333333
  name: agent
members:
- address: 10.0.0.11
  ip: 10.0.0.11
  node: cp1
- address: 10.1.0.5
  ip: 10.1.0.5
  node: till-1
pools:
- daemons:
  - kube-system/cni
  image:
    kubernetes: v1.36.8
    name: site-v2
    root:
      digest: sha256:2222222222222222222222222222222222222222222222222222222222222222
      mediaType: application/vnd.oci.image.index.v1+json
      size: 3180
  name: one
