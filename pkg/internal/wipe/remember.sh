! installed || exit 0

# The notes appear whole, and with them the mark that the host is ours.
draft=$claim.new
rm -rf "$draft"
(umask 022; mkdir "$draft" "$draft/before")
mkdir -m 700 "$draft/before/files"

replaceable() {
	lines "$plugins" $runtime_config $mirror_config
	for name in containerd containerd-shim-runc-v2 ctr runc kubelet kubeadm kubectl etcdutl yurthub; do lines "/usr/local/bin/$name"; done
	for unit in $units; do lines "$unit_dir/$unit" "$unit_dir/multi-user.target.wants/$unit"; done
}

{
	lines "$format"
	for file in $(replaceable); do
		[ -e "$file" ] || [ -L "$file" ] || continue
		lines "path $file"
		copy=$draft/before/files$file
		mkdir -p "${copy%/*}"
		# Files are replaced by renaming, so a hard link keeps the content and takes no room.
		cp -al "$file" "$copy" 2>/dev/null || cp -a "$file" "$copy"
	done
	for tree in $cluster_trees $runtime_trees /run/netns; do
		[ ! -L "$tree" ] || lines "link $tree"
		tree=$(real "$tree")
		[ ! -e "$tree" ] || find "$tree" -xdev -maxdepth 3 -printf 'path %p\n'
		mounts "$tree" | sed 's/^/mount /'
	done
	[ ! -d "$claim" ] || { lines "path $claim"; find "$claim/" -mindepth 1 -maxdepth 1 -printf "path $claim/%f\n"; }
	[ ! -e /etc/hosts ] || lines 'path /etc/hosts'
	# With these known, a folder that reset leaves empty is one that was made for us.
	find /etc /opt /srv /usr/local /usr/libexec -xdev -type d -empty -printf 'path %p\n' 2>/dev/null || true

	nft list tables 2>/dev/null || true
	for family in ip ip6; do
		firewall "${family}tables" | sed -n "s/^\*/table $family /p; s/^:\([^ ]*\) .*/chain $family \1/p"
	done
} >"$draft/before/list"

# Ours, the kubelet's and kube-proxy's. Setting the first resets the second.
for key in net/ipv4/ip_forward net/ipv4/conf/all/accept_redirects net/bridge/bridge-nf-call-iptables \
	net/bridge/bridge-nf-call-ip6tables net/bridge/bridge-nf-call-arptables net/netfilter/nf_conntrack_max \
	net/netfilter/nf_conntrack_tcp_timeout_established net/netfilter/nf_conntrack_tcp_timeout_close_wait \
	vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	if [ -r "/proc/sys/$key" ]; then
		lines "$key=$(cat "/proc/sys/$key")"
	else
		# The module stays loaded, and with 0 it does what its absence did.
		case $key in net/bridge/*) lines "$key=0" ;; esac
	fi
done >"$draft/before/sysctls"

find "$draft" ! -type l -exec sync {} +
if [ -d "$claim" ]; then
	mv -T "$draft/before" "$before"
	rmdir "$draft"
else
	mv -T "$draft" "$claim"
fi
sync "$claim" /etc
