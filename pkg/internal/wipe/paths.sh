# The paths that yurtadm and a cluster use on a host. Every list has one item per line.
nl='
'
IFS=$nl
config_dir=/etc/yurtadm
# The saved host state: "list" has a line for each item that existed, "sysctls" the old values, and "files"
# backup copies.
saved_state=$config_dir/before
format='format 1'
# The image's plain files, and the host's own files that they replaced.
plain_state=/var/lib/yurtadm-plain-files
plain_list=$plain_state/list
plain_backups=$plain_state/backups
# A join by token creates this before the host is managed.
join_key=/etc/yurtadm-join.key
# It contains secrets, so it is removed even if its directory is kept.
record_copy=/var/lib/yurtadm/record.json
lines() { printf '%s\n' "$@"; }
# The directory alone does not prove an installation: users keep a Clusterfile or a token in it.
is_installed() { [ -e "$saved_state" ] || [ -e "$config_dir/node.yaml" ]; }

# A unit that could start another comes first.
units=$(lines yurt-maintenance.service yurt-switch.path yurt-switch.service kubelet.service yurthub.service konnectivity-agent.service \
	konnectivity-server.service containerd.service yurt-node.service)
unit_dir=/etc/systemd/system
plugins=$(lines /opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap /opt/cni/bin/yurt-ipam)
nft_dir=/opt/cni/bin/yurt-nft
runtime_config=/etc/containerd/config.toml
mirror_config=/etc/containerd/certs.d/_default/hosts.toml

# Directories that are removed completely, except for what they contained before the installation.
cluster_dirs=$(lines /etc/kubernetes /var/lib/kubelet /var/lib/etcd /var/lib/yurthub /var/log/pods /var/log/containers \
	/usr/libexec/kubernetes /run/yurtadm /var/lib/yurtadm /opt/yurtadm /var/log/yurtadm-audit)
runtime_dirs=$(lines /var/lib/containerd /run/containerd /opt/containerd /var/lib/cni /run/nri)

# list_mounts prints the mount points at or below its arguments, the latest first. They are escaped for
# printf's %b, because a name may contain a line break.
list_mounts() {
	cut -d' ' -f5 /proc/self/mountinfo | sed 's/\\/\\0/g' | tac | while read -r mount_point; do
		case $mount_point in *\\*) unescaped=$(printf %b "$mount_point") ;; *) unescaped=$mount_point ;; esac
		for top; do
			case $unescaped in "$top" | "$top"/*) lines "$mount_point"; break ;; esac
		done
	done
}

# resolve_path prints a path with its symlinks resolved.
resolve_path() { readlink -m "$1"; }

# dump_iptables prints the rules of iptables or ip6tables, if that is installed.
dump_iptables() { "$1-save" 2>/dev/null || true; }
