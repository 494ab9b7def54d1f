# Saves the host state that a reset restores.
! is_installed || exit 0

# The saved state appears atomically, and marks the host as managed.
temp_dir=$config_dir.new
rm -rf "$temp_dir"
(umask 022; mkdir "$temp_dir" "$temp_dir/before")
mkdir -m 700 "$temp_dir/before/files"

replaceable_files() {
	lines "$plugins" $runtime_config $mirror_config
	for name in containerd containerd-shim-runc-v2 ctr runc kubelet kubeadm kubectl etcdutl yurthub; do lines "/usr/local/bin/$name"; done
	for unit in $units; do lines "$unit_dir/$unit" "$unit_dir/multi-user.target.wants/$unit"; done
}

{
	lines "$format"
	for file in $(replaceable_files); do
		[ -e "$file" ] || [ -L "$file" ] || continue
		lines "path $file"
		copy=$temp_dir/before/files$file
		mkdir -p "${copy%/*}"
		# Files are replaced by renaming, so a hard link keeps the content and uses no space.
		cp -al "$file" "$copy" 2>/dev/null || cp -a "$file" "$copy"
	done
	for root_dir in $cluster_dirs $runtime_dirs /run/netns; do
		[ ! -L "$root_dir" ] || lines "link $root_dir"
		root_dir=$(resolve_path "$root_dir")
		[ ! -e "$root_dir" ] || find "$root_dir" -xdev -maxdepth 3 -printf 'path %p\n'
		list_mounts "$root_dir" | sed 's/^/mount /'
	done
	[ ! -d "$config_dir" ] || { lines "path $config_dir"; find "$config_dir/" -mindepth 1 -maxdepth 1 -printf "path $config_dir/%f\n"; }
	[ ! -e /etc/hosts ] || lines 'path /etc/hosts'
	# Record the empty directories, so that a reset removes only those that were created for yurtadm.
	find /etc /opt /srv /usr/local /usr/libexec -xdev -type d -empty -printf 'path %p\n' 2>/dev/null || true

	nft list tables 2>/dev/null || true
	for family in ip ip6; do
		dump_iptables "${family}tables" | sed -n "s/^\*/table $family /p; s/^:\([^ ]*\) .*/chain $family \1/p"
	done
} >"$temp_dir/before/list"

# The sysctls that yurtadm, the kubelet and kube-proxy set. Setting the first resets the second.
for key in net/ipv4/ip_forward net/ipv4/conf/all/accept_redirects net/bridge/bridge-nf-call-iptables \
	net/bridge/bridge-nf-call-ip6tables net/bridge/bridge-nf-call-arptables net/netfilter/nf_conntrack_max \
	net/netfilter/nf_conntrack_tcp_timeout_established net/netfilter/nf_conntrack_tcp_timeout_close_wait \
	vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	if [ -r "/proc/sys/$key" ]; then
		lines "$key=$(cat "/proc/sys/$key")"
	else
		# The module stays loaded after a reset. With 0, it behaves as if it were not loaded.
		case $key in net/bridge/*) lines "$key=0" ;; esac
	fi
done >"$temp_dir/before/sysctls"

find "$temp_dir" ! -type l -exec sync {} +
if [ -d "$config_dir" ]; then
	mv -T "$temp_dir/before" "$saved_state"
	rmdir "$temp_dir"
else
	mv -T "$temp_dir" "$config_dir"
fi
sync "$config_dir" /etc
