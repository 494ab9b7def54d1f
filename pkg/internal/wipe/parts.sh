# Each part is two functions: PART_left prints what there is to do and changes nothing, and PART does it.

services_left() {
	for unit in $(our_units); do
		if exists "$unit_dir/multi-user.target.wants/$unit"; then
			lines "$unit"
			continue
		fi
		state=$(systemctl show -p ActiveState --value "$unit")
		case $state in inactive | failed) ;; *) lines "$unit" ;; esac
	done
}
services() {
	left=$(services_left)
	# First, so that a reboot in the middle of a reset starts nothing.
	for unit in $left; do rm -f "$unit_dir"/*.wants/"$unit"; done
	[ -z "$left" ] || systemctl daemon-reload
	for unit in $left; do
		systemctl stop "$unit" || ! systemctl -q is-active "$unit"
	done
}

# Our containerd's own cgroup holds the shims, which outlive it.
pod_cgroups() {
	hierarchies=/sys/fs/cgroup
	[ -e /sys/fs/cgroup/cgroup.controllers ] || hierarchies=$(find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d)
	shims=$(our_units | sed -n 's|^containerd|system.slice/&|p')
	for hierarchy in $hierarchies; do
		for cgroup in $shims kubepods.slice kubepods; do
			[ ! -d "$hierarchy/$cgroup" ] || lines "$hierarchy/$cgroup"
		done
	done
}
runtime_pods() { [ ! -S "${own_socket#unix://}" ] || unplumb --pods "$own_socket" "$@"; }
pods_left() {
	runtime_pods --dry-run
	pod_cgroups
}
# shellcheck disable=SC2086 # One argument for each line.
pods() {
	runtime_pods >/dev/null
	for _ in $(seq 100); do
		cgroups=$(pod_cgroups)
		[ -n "$cgroups" ] || break
		# 0 stands for a process in another namespace, and to kill it would be to kill our own group.
		pids=$(find $cgroups -name cgroup.procs -exec cat {} + 2>/dev/null | grep -vx 0 || true)
		if [ -n "$pids" ]; then
			kill -KILL $pids 2>/dev/null || true
		else
			systemctl stop kubepods.slice 2>/dev/null || true
			find $cgroups -depth -type d -exec rmdir {} + 2>/dev/null || true
		fi
		sleep 0.1
	done
}

pod_namespaces() {
	runtime_is_ours || return 0
	for file in "$(real /run/netns)"/cni-*; do
		! exists "$file" || had path "$file" || lines "$file"
	done
}
# The kubelet binds its folder onto itself on a host whose mounts are not shared.
self_bound() { [ "${1##*/}" = kubelet ] && cut -d' ' -f4,5 /proc/self/mountinfo | sed 's|^[^ ]*/||' | grep -qxF "kubelet $1"; }
our_mounts() {
	tops=$nl$(for tree in $(our_trees); do real "$tree"; done)$nl
	# shellcheck disable=SC2046,SC2086 # One argument for each line.
	mounts $tops $(pod_namespaces) | while read -r point; do
		! had mount "$point" || continue
		case $tops in *"$nl$point$nl"*) self_bound "$point" || continue ;; esac
		lines "$point"
	done
}
volumes_left() {
	our_mounts | while read -r point; do printf '%b\n' "$point"; done
	pod_namespaces
}
volumes() {
	# A volume may be a shared copy of one of the host's folders. Unmounting what is inside the copy
	# would then unmount the original too.
	our_mounts | while read -r point; do
		self_bound "$point" || mount --make-rprivate "$(printf %b "$point")" 2>/dev/null || true
	done
	# One mount may hide another, or go along with it, so only what is left at the end counts.
	for _ in 1 2 3; do
		our_mounts | while read -r point; do timeout 60 umount "$(printf %b "$point")" 2>/dev/null || true; done
	done
	for file in $(pod_namespaces); do rm -f "$file" 2>/dev/null || true; done
}

# our_chains FAMILY RULES prints the chains of the kubelet and of portmap among one table's rules.
our_chains() {
	shared='KUBE-[^ ]*\|CNI-HOSTPORT-[^ ]*'
	# portmap's common chains stay while they serve another network.
	! lines "$2" | grep 'dnat name: ' | grep -qvF '\"yurtadm\"' || shared='KUBE-[^ ]*'
	for chain in $(lines "$2" | sed -n "s/^:\($shared\) .*/\1/p; s/.*dnat name: .\"yurtadm.\".* -j \(CNI-DN-[^ ]*\)\$/\1/p" | sort -u); do
		had "chain $1" "$chain" || lines "$chain"
	done
}
# each_table COMMAND calls COMMAND with family, table, rules and chains set, wherever we have chains.
each_table() {
	for family in ip ip6; do
		saved=$(firewall "${family}tables")
		for table in $(lines "$saved" | sed -n 's/^\*//p'); do
			rules=$(lines "$saved" | sed -n "/^\*$table\$/,/^COMMIT/p")
			chains=$(our_chains "$family" "$rules")
			[ -z "$chains" ] || "$1"
		done
	done
}
name_chains() { for chain in $chains; do lines "${family}tables chain $chain in $table"; done; }
# shellcheck disable=SC2086 # One argument for each line.
drop_chains() {
	{
		lines "*$table"
		for chain in $chains; do lines "$rules" | sed -n "s/^-A \(.* -j $chain\)\$/-D \1/p"; done
		printf -- '-F %s\n' $chains
		printf -- '-X %s\n' $chains
		lines COMMIT
	} | "${family}tables-restore" --wait --noflush
}
their_tables() { lines "$list" | sed -n 's/^table /--keep=/p' | grep -x -- '--keep=[a-z0-9_ ]*' || true; }
# A host that went back to an earlier yurt-node has the filter of a later one, which its own does not know.
has_port_filter() { tc filter show dev lo egress pref 7 2>/dev/null | grep -qw yurtadm; }
# shellcheck disable=SC2046,SC2086 # One argument for each line.
network_left() {
	each_table name_chains
	found=$(unplumb --dry-run $(their_tables))
	# The links show without yurt-node too.
	{ lines $found; sed -n 's/^ *\(yurt0\|yurt-vxlan\):.*/link \1/p' /proc/net/dev; ! has_port_filter || lines 'tc filter on lo'; } | sort -u
}
network() {
	each_table drop_chains
	# shellcheck disable=SC2046 # One argument for each line.
	unplumb $(their_tables)
	! has_port_filter || tc filter delete dev lo egress pref 7
}

ufw_rules() { ufw show added 2>/dev/null | sed -n 's/^ufw \(allow yurtadm\|\(route \)\?allow in on yurt\(0\|-vxlan\)\)$/\1/p'; }
firewalld_zones() { grep -ls '<service name="yurtadm"/>' /etc/firewalld/zones/*.xml || true; }
# Only a reload removes our zone, but it would also drop the owner's runtime rules.
close_firewalld() {
	if firewalld_has_runtime_rules; then
		for zone in $(firewall-cmd --get-active-zones | sed -n 's/^\([^ ][^ ]*\).*/\1/p') $(firewall-cmd --get-default-zone); do
			! firewall-cmd -q --zone="$zone" --query-service=yurtadm || firewall-cmd -q --zone="$zone" --remove-service=yurtadm
		done
	else
		firewall-cmd -q --reload
	fi
}
openings_left() {
	for file in /etc/ufw/applications.d/yurtadm /etc/firewalld/services/yurtadm.xml; do ! exists "$file" || lines "$file"; done
}
# The files that openings_left looks for were the first to come, and are the last to go.
openings() {
	for rule in $(ufw_rules); do lines "$rule" | sed 's/allow/delete allow/' | xargs ufw >/dev/null; done
	for zone in $(firewalld_zones); do sed -i '/<service name="yurtadm"\/>/d' "$zone"; done
	if exists /etc/firewalld/services/yurtadm.xml; then
		rm -f /etc/firewalld/zones/yurtadm.xml /etc/firewalld/zones/yurtadm.xml.old
		! systemctl -q is-active firewalld || close_firewalld
	fi
	openings_left | remove_each
}

changed_sysctls() {
	[ -e "$before/sysctls" ] || return 0
	while IFS='=' read -r key value; do
		[ ! -w "/proc/sys/$key" ] || [ "$(cat "/proc/sys/$key")" = "$value" ] || lines "$key=$value"
	done <"$before/sysctls"
}
kernel_left() { changed_sysctls; }
kernel() {
	# Twice, as one setting resets another. A host in a container may not write them all.
	for _ in 1 2; do
		for setting in $(changed_sysctls); do { lines "${setting#*=}" >"/proc/sys/${setting%%=*}"; } 2>/dev/null || true; done
	done
	rm -f "$before/sysctls"
}

our_links() {
	# shellcheck disable=SC2086 # One argument for each line.
	find $released /usr/local/bin/ /etc/containerd/ $unit_dir/ -type l -lname '*opt/yurtadm/*' 2>/dev/null | sort -u
}
# A unit's drop-in marks it as ours, so it comes after the unit.
our_files() {
	lines /etc/modules-load.d/yurtadm.conf /etc/sysctl.d/99-yurtadm.conf /etc/cni/net.d/10-yurtadm.conflist $mirror_config
	lines /etc/NetworkManager/conf.d/90-yurtadm.conf
	[ -n "$own_socket" ] || lines $runtime_config
	lines "$plugins"
	for result in /var/lib/cni/results/yurtadm-*; do lines "$result"; done
	for unit in $(our_units); do lines "$unit_dir/$unit" "$unit_dir/multi-user.target.wants/$unit"; done
	for unit in $units; do drop_in "$unit"; done
	lines /usr/local/bin/yurt-node
}
has_aliases() { grep -qs ' # yurtadm$' /etc/hosts; }
files_left() {
	our_links
	for file in $(our_files); do ! changed "$file" || lines "$file"; done
	for file in $(our_files) $released /etc/hosts; do halves "$file"; done
	! has_aliases || lines "lines in /etc/hosts"
}
files() {
	if [ -e /var/lib/yurtadm/network/keep-plugins ]; then
		# We did not replace the host's plugins, so they may be newer than the copies.
		for plugin in $plugins; do rm -f "$before/files$plugin"; done
	fi
	ours=$(our_files)
	for file in $ours $released /etc/hosts; do halves "$file" | remove_each; done
	for link in $(our_links); do
		exists "$before/files$link" || rm -f "$link"
		give_back "$link"
	done
	for file in $ours; do give_back "$file"; done
	if has_aliases; then
		sed -i --follow-symlinks '/ # yurtadm$/d' /etc/hosts
		[ -s /etc/hosts ] || had path /etc/hosts || rm /etc/hosts
	fi
}

# each_datum COMMAND calls COMMAND for each folder or file of ours. A link that appeared since the
# installation leads to a folder of which nothing is known, so only the link goes.
each_datum() {
	for tree in $(our_trees); do
		if [ -L "$tree" ] && ! had link "$tree"; then "$1" "$tree"; else each_new "$1" "$(real "$tree")" 0; fi
	done
}
# etcd_manifests prints the static pods that we wrote for etcd, with a zero byte after each.
etcd_manifests() {
	for manifest in "$(real /etc/kubernetes)/manifests/etcd.yaml" $claim/manifests/etcd.yaml; do
		[ ! -f "$manifest" ] || had path "$manifest" || { cat "$manifest"; printf '\0'; }
	done
}
# each_etcd_datum COMMAND DIRECTORY... calls COMMAND for etcd's folder in each directory and for what a
# restore leaves there, and then for the directory if that is empty. A directory may hold other things,
# or be a disk of its own.
each_etcd_datum() {
	action=$1
	shift
	for dir; do
		[ -d "$dir" ] || continue
		for datum in "$dir/member" "$dir"/member.[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]T[0-9][0-9][0-9][0-9][0-9][0-9] \
			"$dir/restored" "$dir/snapshot.db" "$dir"/.snapshot.db.????????.part; do
			exists "$datum" || continue
			# A folder with anything but a member in it is not from etcdutl.
			[ "$datum" != "$dir/restored" ] || [ -z "$(find "$datum" -maxdepth 1 ! -name restored ! -name member -printf x -quit)" ] || continue
			had path "$(real "$dir")/${datum##*/}" || "$action" "$datum"
		done
		[ -L "$dir" ] || [ -n "$(find "$dir" -mindepth 1 -printf x -quit)" ] || had path "$(real "$dir")" || is_mount "$(real "$dir")" || "$action" "$dir"
	done
}
record_copies() {
	! exists $record_copy || lines $record_copy
	halves $record_copy
}
data_left() {
	left=$(
		each_etcd_datum lines "$@"
		record_copies
		each_datum lines
	)
	lines "$left" | sort -u
}
data() {
	# While the manifest still says where etcd's data is. A power cut must not undo that order.
	each_etcd_datum remove_durably "$@"
	record_copies | remove_each
	# While the releases still say where their files were.
	for file in $released; do tidy "$file"; done
	each_datum remove
}

claim_left() {
	! installed || lines "$claim"
	for mark in $claim.new $claim.old $join_key $(halves $join_key); do [ ! -e "$mark" ] || lines "$mark"; done
}
claim() {
	if installed; then
		# The kubelet makes /etc/ssl/certs for the static pods, where it is missing.
		for file in $(our_files) $(our_trees) /etc/containerd/conf.d/- /etc/ssl/certs/- $unit_dir/multi-user.target.wants/-; do tidy "$file"; done
		for folder in /run/netns /var/lib/cni/results /var/lib/cni; do had path "$(real "$folder")" || rmdir "$folder" 2>/dev/null || true; done
		systemctl daemon-reload
		for unit in $units; do exists "$unit_dir/$unit" || systemctl reset-failed "$unit" 2>/dev/null || true; done
		# A power cut must not bring back what was removed, once the notes are gone.
		for folder in /etc /opt /usr/local /var/lib; do [ ! -d "$folder" ] || sync -f "$folder"; done
		# Half the notes would be worse than none, so they go in one move.
		remove "$claim.old"
		if had path "$claim"; then
			for entry in "$claim"/* "$claim"/.[!.]*; do
				[ "$entry" = "$before" ] || [ "$entry" = "$claim/node.yaml" ] || had path "$entry" || remove "$entry"
			done
			# It says whose the container runtime is, which a repeated reset must not get wrong.
			rm -f "$claim/node.yaml"
			mv -T "$before" "$claim.old"
		else
			mv -T "$claim" "$claim.old"
		fi
		rm -f /run/yurtadm.lock
	fi
	rm -f "$join_key"
	halves "$join_key" | remove_each
	remove "$claim.new"
	remove "$claim.old"
	sync /etc
}

"$function" "$@"
