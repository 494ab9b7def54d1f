dnsDomain: cluster.local
hosts:
- address: 10.0.0.11
  controlPlane: true
  ssh:
    user: ops
- address: 10.1.0.5
  pool: one
image: /media/stick/site-v1.tar
name: shops
podSubnet: 10.208.0.0/12
pools:
- image: /media/stick/site-v2.tar
  name: one
serviceSubnet: 10.96.0.0/16
