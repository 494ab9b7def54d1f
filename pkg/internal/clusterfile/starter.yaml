# Check this file:    yurtadm config view -f Clusterfile
# Check its hosts:    yurtadm preflight -f Clusterfile
# Make it so:         yurtadm apply -f Clusterfile
#
# A setting is switched on by removing the # that touches it.
apiVersion: yurtadm.io/v1alpha1
kind: Cluster
metadata:
  name: {{printf "%q" .Name}}
spec:
  # An archive, relative to this file; a name in the local store; or a registry reference.
  image: {{printf "%q" .Image}}
  # Refuse every image that this key has not signed.
  #imageKey: cosign.pub

  # yurtadm reset --all is refused until this is false.
  deletionProtection: true

  # Each control plane keeps backups on its own disk: see yurtadm backup list.
  #backup:
  #  schedule: 12h
  #  keep: 5

  # What is left out comes from ~/.ssh/config and the agent. A user other than root needs sudo.
  #ssh:
  #  user: ops
  #  pk: ~/.ssh/id_ed25519

  # These cannot change later. Each node takes a /24 of the pod range.
  #networking:
  #  podSubnet: 10.208.0.0/12
  #  serviceSubnet: 10.96.0.0/16

  hosts:
  # With three control planes, the cluster outlives the loss of one.
  - roles: [master]
    ips:
{{- range .ControlPlanes}}
    - {{printf "%q" .}}
{{- end}}
  # Nodes that SSH reaches. Those behind NAT join by token: see yurtadm token create.
  #- ips: [198.51.100.5, 198.51.100.10-198.51.100.19]
  #  pool: hangzhou
  #  labels: {camera: "true"}

  # A pool with an image of its own keeps those versions while the cluster moves on.
  #pools:
  #- {name: hangzhou, image: site-v2.tar}

# Settings for kubeadm, the kubelet and kube-proxy are further documents.
#---
#kind: KubeletConfiguration
#maxPods: 60
