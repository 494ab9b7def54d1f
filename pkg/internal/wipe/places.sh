# Where yurtadm and a cluster leave their traces. Every list has one item a line.
nl='
'
IFS=$nl
claim=/etc/yurtadm
# In it: "list", with a line for each thing that the host had; "sysctls"; and "files", with copies.
before=$claim/before
format='format 1'
# A join by token makes this before the host is ours.
join_key=/etc/yurtadm-join.key
# It holds secrets, so it goes even where its folder stays.
record_copy=/var/lib/yurtadm/record.json
lines() { printf '%s\n' "$@"; }
# The folder alone says nothing: people keep a Clusterfile or a token in it.
installed() { [ -e "$before" ] || [ -e "$claim/node.yaml" ]; }

# Whatever could start another comes first.
units=$(lines yurt-maintenance.service yurt-switch.path yurt-switch.service kubelet.service yurthub.service konnectivity-agent.service \
	konnectivity-server.service containerd.service yurt-node.service)
unit_dir=/etc/systemd/system
plugins=$(lines /opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap /opt/cni/bin/yurt-ipam)
runtime_config=/etc/containerd/config.toml
mirror_config=/etc/containerd/certs.d/_default/hosts.toml

# Folders that go whole, but for what was in them before.
cluster_trees=$(lines /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/yurthub /var/log/pods /var/log/containers \
	/usr/libexec/kubernetes /run/yurtadm /var/lib/yurtadm /opt/yurtadm)
runtime_trees=$(lines /var/lib/containerd /run/containerd /opt/containerd /var/lib/cni /run/nri)

# mounts prints the mount points at or below its arguments, the latest first. They are in the form of
# printf's %b, as a name may hold a line break.
mounts() {
	cut -d' ' -f5 /proc/self/mountinfo | sed 's/\\/\\0/g' | tac | while read -r point; do
		case $point in *\\*) plain=$(printf %b "$point") ;; *) plain=$point ;; esac
		for top; do
			case $plain in "$top" | "$top"/*) lines "$point"; break ;; esac
		done
	done
}

# real prints where a folder lies, which links may have moved.
real() { readlink -m "$1"; }

# firewall prints the rules of iptables or ip6tables, on a host that has it.
firewall() { "$1-save" 2>/dev/null || true; }
