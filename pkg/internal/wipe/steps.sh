# yurtadm sends this file to a host in one script with paths.sh and helpers.sh, which define the names used here.
# Each step is two functions: STEP_remaining prints what is left to do and changes nothing, and STEP does it.

stop_services_remaining() {
	# The script of a PoolRun has a transient unit. It comes first, because it could start the others.
	[ ! -e /run/systemd/transient/yurt-run.service ] || ! systemctl -q is-active yurt-run.service || lines yurt-run.service
	for unit in $(managed_units); do
		if exists "$unit_dir/multi-user.target.wants/$unit"; then
			lines "$unit"
			continue
		fi
		state=$(systemctl show -p ActiveState --value "$unit")
		case $state in inactive | failed) ;; *) lines "$unit" ;; esac
	done
}
stop_services() {
	remaining=$(stop_services_remaining)
	# First, so that a reboot in the middle of a reset starts nothing.
	for unit in $remaining; do rm -f "$unit_dir"/*.wants/"$unit"; done
	[ -z "$remaining" ] || systemctl daemon-reload
	for unit in $remaining; do
		systemctl stop "$unit" || ! systemctl -q is-active "$unit"
	done
}

# The cgroup of yurtadm's containerd contains the shims, which outlive it.
pod_cgroups() {
	hierarchies=/sys/fs/cgroup
	[ -e /sys/fs/cgroup/cgroup.controllers ] || hierarchies=$(find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d)
	shims=$(managed_units | sed -n 's|^containerd|system.slice/&|p')
	for hierarchy in $hierarchies; do
		for cgroup in $shims kubepods.slice kubepods; do
			[ ! -d "$hierarchy/$cgroup" ] || lines "$hierarchy/$cgroup"
		done
	done
}
remove_runtime_pods() { [ ! -S "${host_cri_socket#unix://}" ] || net_cleanup --pods "$host_cri_socket" "$@"; }
stop_pods_remaining() {
	remove_runtime_pods --dry-run
	pod_cgroups
}
# shellcheck disable=SC2086 # One argument for each line.
stop_pods() {
	remove_runtime_pods >/dev/null
	for _ in $(seq 100); do
		cgroups=$(pod_cgroups)
		[ -n "$cgroups" ] || break
		# 0 is a process in another PID namespace, and "kill 0" would kill this script's own process group.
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
	is_runtime_managed || return 0
	for file in "$(resolve_path /run/netns)"/cni-*; do
		! exists "$file" || existed_before path "$file" || lines "$file"
	done
}
# The kubelet bind-mounts its directory onto itself on a host whose mounts are not shared.
is_self_bind_mount() { [ "${1##*/}" = kubelet ] && cut -d' ' -f4,5 /proc/self/mountinfo | sed 's|^[^ ]*/||' | grep -qxF "kubelet $1"; }
managed_mounts() {
	root_dirs=$nl$(for root_dir in $(managed_dirs); do resolve_path "$root_dir"; done)$nl
	# shellcheck disable=SC2046,SC2086 # One argument for each line.
	list_mounts $root_dirs $(pod_namespaces) | while read -r mount_point; do
		! existed_before mount "$mount_point" || continue
		case $root_dirs in *"$nl$mount_point$nl"*) is_self_bind_mount "$mount_point" || continue ;; esac
		lines "$mount_point"
	done
}
unmount_volumes_remaining() {
	managed_mounts | while read -r mount_point; do printf '%b\n' "$mount_point"; done
	pod_namespaces
}
unmount_volumes() {
	# A volume may be a shared bind mount of a host directory. Unmounting something inside it
	# would then unmount the original too.
	managed_mounts | while read -r mount_point; do
		is_self_bind_mount "$mount_point" || mount --make-rprivate "$(printf %b "$mount_point")" 2>/dev/null || true
	done
	# One mount may hide another, or be unmounted with it, so ignore errors and check only the final result.
	for _ in 1 2 3; do
		managed_mounts | while read -r mount_point; do timeout 60 umount "$(printf %b "$mount_point")" 2>/dev/null || true; done
	done
	for file in $(pod_namespaces); do rm -f "$file" 2>/dev/null || true; done
}

# managed_chains FAMILY RULES prints the chains of the kubelet and of portmap among one table's rules.
managed_chains() {
	shared='KUBE-[^ ]*\|CNI-HOSTPORT-[^ ]*'
	# portmap's common chains stay while they serve another network.
	! lines "$2" | grep 'dnat name: ' | grep -qvF '\"yurtadm\"' || shared='KUBE-[^ ]*'
	for chain in $(lines "$2" | sed -n "s/^:\($shared\) .*/\1/p; s/.*dnat name: .\"yurtadm.\".* -j \(CNI-DN-[^ ]*\)\$/\1/p" | sort -u); do
		existed_before "chain $1" "$chain" || lines "$chain"
	done
}
# for_each_table COMMAND calls COMMAND with family, table, rules and chains set, for each table with managed chains.
for_each_table() {
	for family in ip ip6; do
		saved=$(dump_iptables "${family}tables")
		for table in $(lines "$saved" | sed -n 's/^\*//p'); do
			rules=$(lines "$saved" | sed -n "/^\*$table\$/,/^COMMIT/p")
			chains=$(managed_chains "$family" "$rules")
			[ -z "$chains" ] || "$1"
		done
	done
}
print_chains() { for chain in $chains; do lines "${family}tables chain $chain in $table"; done; }
# shellcheck disable=SC2086 # One argument for each line.
delete_chains() {
	{
		lines "*$table"
		for chain in $chains; do lines "$rules" | sed -n "s/^-A \(.* -j $chain\)\$/-D \1/p"; done
		printf -- '-F %s\n' $chains
		printf -- '-X %s\n' $chains
		lines COMMIT
	} | "${family}tables-restore" --wait --noflush
}
keep_table_flags() { lines "$saved_list" | sed -n 's/^table /--keep=/p' | grep -x -- '--keep=[a-z0-9_ ]*' || true; }
# After a rollback, a host can have the filter of a later yurt-node, which the current one cannot remove.
has_port_filter() { tc filter show dev lo egress pref 7 2>/dev/null | grep -qw yurtadm; }
# shellcheck disable=SC2046,SC2086 # One argument for each line.
remove_network_remaining() {
	for_each_table print_chains
	found=$(net_cleanup --dry-run $(keep_table_flags))
	# List the network interfaces even if yurt-node is missing.
	{ lines $found; sed -n 's/^ *\(yurt0\|yurt-vxlan\):.*/link \1/p' /proc/net/dev; ! has_port_filter || lines 'tc filter on lo'; } | sort -u
}
remove_network() {
	for_each_table delete_chains
	# shellcheck disable=SC2046 # One argument for each line.
	net_cleanup $(keep_table_flags)
	! has_port_filter || tc filter delete dev lo egress pref 7
}

ufw_rules() { ufw show added 2>/dev/null | sed -n 's/^ufw \(allow yurtadm\|\(route \)\?allow in on yurt\(0\|-vxlan\)\)$/\1/p'; }
firewalld_zones() { grep -ls '<service name="yurtadm"/>' /etc/firewalld/zones/*.xml || true; }
firewalld_running_zones() {
	for zone in $({ firewall-cmd --get-active-zones && firewall-cmd --get-default-zone; } | sed -n 's/^\([^ ][^ ]*\).*/\1/p' | sort -u); do
		! firewall-cmd -q --zone="$zone" --query-service=yurtadm || lines "$zone"
	done
}
# Only a reload removes yurtadm's zone, but it would also drop the administrator's runtime rules.
close_firewalld() {
	# On an upgraded node, yurt-node has opened the site's ports with runtime rules.
	for zone in $(firewalld_running_zones); do firewall-cmd -q --zone="$zone" --remove-port=7450/tcp --remove-port=7450/udp --remove-port=7451/tcp --remove-port=7451/udp || true; done
	if firewalld_has_runtime_rules; then
		for zone in $(firewalld_running_zones); do firewall-cmd -q --zone="$zone" --remove-service=yurtadm; done
	else
		firewall-cmd -q --reload
	fi
}
close_ports_remaining() {
	for file in /etc/ufw/applications.d/yurtadm /etc/firewalld/services/yurtadm.xml; do ! exists "$file" || lines "$file"; done
}
# The files that close_ports_remaining checks were created first, and are removed last.
close_ports() {
	for rule in $(ufw_rules); do lines "$rule" | sed 's/allow/delete allow/' | xargs ufw >/dev/null; done
	for zone in $(firewalld_zones); do sed -i '/<service name="yurtadm"\/>/d' "$zone"; done
	if exists /etc/firewalld/services/yurtadm.xml; then
		rm -f /etc/firewalld/zones/yurtadm.xml /etc/firewalld/zones/yurtadm.xml.old
		! systemctl -q is-active firewalld || close_firewalld
	fi
	close_ports_remaining | remove_each
}

changed_sysctls() {
	[ -e "$saved_state/sysctls" ] || return 0
	while IFS='=' read -r key value; do
		[ ! -w "/proc/sys/$key" ] || [ "$(cat "/proc/sys/$key")" = "$value" ] || lines "$key=$value"
	done <"$saved_state/sysctls"
}
restore_sysctls_remaining() { changed_sysctls; }
restore_sysctls() {
	# Twice, as one setting resets another. A host in a container may not write them all.
	for _ in 1 2; do
		for setting in $(changed_sysctls); do { lines "${setting#*=}" >"/proc/sys/${setting%%=*}"; } 2>/dev/null || true; done
	done
	rm -f "$saved_state/sysctls"
}

managed_symlinks() {
	# shellcheck disable=SC2086 # One argument for each line.
	find $release_files /usr/local/bin/ /etc/containerd/ $unit_dir/ -type l -lname '*opt/yurtadm/*' 2>/dev/null | sort -u
}
# A unit's drop-in marks it as managed, so it comes after the unit.
managed_files() {
	lines /etc/modules-load.d/yurtadm.conf /etc/sysctl.d/99-yurtadm.conf /etc/cni/net.d/10-yurtadm.conflist $mirror_config
	lines /etc/NetworkManager/conf.d/90-yurtadm.conf /etc/systemd/network/00-00-yurtadm.network /etc/systemd/network/00-00-yurtadm.link
	[ -n "$host_cri_socket" ] || lines $runtime_config
	lines "$plugins" /opt/cni/bin/yurt-portmap
	for result in /var/lib/cni/results/yurtadm-*; do lines "$result"; done
	for unit in $(managed_units); do lines "$unit_dir/$unit" "$unit_dir/multi-user.target.wants/$unit"; done
	lines "$unit_dir/yurthub.service.d/50-api-proxy.conf"
	for unit in yurt-node kubelet konnectivity-agent yurthub; do lines "$unit_dir/$unit.service.d/20-memory.conf"; done
	[ -n "$host_cri_socket" ] || lines "$unit_dir/containerd.service.d/20-memory.conf"
	for unit in $units; do drop_in_path "$unit"; done
	lines /usr/local/bin/yurt-node
}
has_host_aliases() { grep -qs ' # yurtadm$' /etc/hosts; }
# yurt-node adds a block of lines to these files of the user.
edited_files() { grep -lsx '# END yurtadm' /etc/dhcpcd.conf /etc/connman/main.conf || true; }
# remove_block keeps the lines after a BEGIN that has no END, because they may be the user's.
remove_block() {
	sed -i --follow-symlinks -z -E 's/# BEGIN yurtadm\n([^#\n][^\n]*\n)*# END yurtadm\n//g; s/(^|\n)# END yurtadm\n/\1/g' "$1"
	case $(cat "$1") in '' | "# Created by yurtadm${nl}[General]") [ -L "$1" ] || rm "$1" ;; esac
	[ ! -e "$1" ] || sync "$1"
}
# The backups stay until the list is gone, so this can be repeated.
restore_plain_files() {
	[ -e "$plain_list" ] || { rm -rf "$plain_state" && return; }
	[ "$(head -n 1 "$plain_list")" = "$format" ] ||
		fail "$plain_list does not start with \"$format\"" "reset this host with the yurtadm that installed it, or a later one"
	sed 1d "$plain_list" | while read -r file; do
		list_temp_files "$file" | remove_each
		if exists "$plain_backups$file"; then
			mkdir -p "${file%/*}/"
			cp -aT --remove-destination "$plain_backups$file" "$file"
		elif [ -L "$file" ] || [ ! -d "$file" ]; then
			rm -f "$file"
			remove_empty_parents "$file"
		fi
		[ ! -d "${file%/*}/" ] || sync -f "${file%/*}/"
	done
	remove_durably "$plain_list"
	rm -rf "$plain_state"
}
remove_files_remaining() {
	for file in $(edited_files); do lines "lines in $file"; done
	! exists $nft_dir || lines $nft_dir
	[ ! -e "$plain_state" ] || lines "$plain_state"
	[ ! -e "$plain_list" ] || sed 1d "$plain_list"
	managed_symlinks
	for file in $(managed_files); do ! is_changed "$file" || lines "$file"; done
	for file in $(managed_files) $release_files /etc/hosts; do list_temp_files "$file"; done
	! has_host_aliases || lines "lines in /etc/hosts"
}
remove_files() {
	restore_plain_files
	if [ -e /var/lib/yurtadm/network/keep-plugins ]; then
		# yurtadm did not replace the host's plugins, so they may be newer than the backup copies.
		for plugin in $plugins; do rm -f "$saved_state/files$plugin"; done
	fi
	managed=$(managed_files)
	for file in $managed $release_files /etc/hosts; do list_temp_files "$file" | remove_each; done
	for link in $(managed_symlinks); do
		exists "$saved_state/files$link" || rm -f "$link"
		restore_file "$link"
	done
	for file in $managed; do restore_file "$file"; done
	remove $nft_dir
	for file in $(edited_files); do remove_block "$file"; done
	if has_host_aliases; then
		sed -i --follow-symlinks '/ # yurtadm$/d' /etc/hosts
		[ -s /etc/hosts ] || existed_before path /etc/hosts || rm /etc/hosts
	fi
}

# for_each_data_path COMMAND calls COMMAND for each managed directory or file. A symlink that was created
# after the installation points to an unknown directory, so only the symlink is removed.
for_each_data_path() {
	for root_dir in $(managed_dirs); do
		if [ -L "$root_dir" ] && ! existed_before link "$root_dir"; then "$1" "$root_dir"; else for_each_new_path "$1" "$(resolve_path "$root_dir")" 0; fi
	done
}
# print_etcd_manifests prints the static pods that yurtadm wrote for etcd, with a zero byte after each.
print_etcd_manifests() {
	for manifest in "$(resolve_path /etc/kubernetes)/manifests/etcd.yaml" $config_dir/manifests/etcd.yaml; do
		[ ! -f "$manifest" ] || existed_before path "$manifest" || { cat "$manifest"; printf '\0'; }
	done
}
# for_each_etcd_path COMMAND DIRECTORY... calls COMMAND for etcd's member directory in each DIRECTORY and for
# what a restore leaves there, and then for DIRECTORY if it is empty. It may contain other files, or be a
# mount point.
for_each_etcd_path() {
	action=$1
	shift
	for dir; do
		[ -d "$dir" ] || continue
		for data_path in "$dir/member" "$dir"/member.[0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]T[0-9][0-9][0-9][0-9][0-9][0-9] \
			"$dir/restored" "$dir/snapshot.db" "$dir"/.snapshot.db.????????.part; do
			exists "$data_path" || continue
			# etcdutl did not create this directory if it contains anything but "member".
			[ "$data_path" != "$dir/restored" ] || [ -z "$(find "$data_path" -maxdepth 1 ! -name restored ! -name member -printf x -quit)" ] || continue
			existed_before path "$(resolve_path "$dir")/${data_path##*/}" || "$action" "$data_path"
		done
		[ -L "$dir" ] || [ -n "$(find "$dir" -mindepth 1 -printf x -quit)" ] || existed_before path "$(resolve_path "$dir")" || is_mount "$(resolve_path "$dir")" || "$action" "$dir"
	done
}
record_copies() {
	! exists $record_copy || lines $record_copy
	list_temp_files $record_copy
}
remove_data_remaining() {
	remaining=$(
		for_each_etcd_path lines "$@"
		record_copies
		for_each_data_path lines
	)
	lines "$remaining" | sort -u
}
remove_data() {
	# First, while the manifest that locates etcd's data still exists. A power failure must not change that order.
	for_each_etcd_path remove_durably "$@"
	record_copies | remove_each
	# Before the release manifests that list these files are removed.
	for file in $release_files; do remove_empty_parents "$file"; done
	for_each_data_path remove
}

remove_host_state_remaining() {
	! is_installed || lines "$config_dir"
	for leftover in $config_dir.new $config_dir.old $join_key $(list_temp_files $join_key); do [ ! -e "$leftover" ] || lines "$leftover"; done
}
remove_host_state() {
	if is_installed; then
		# The kubelet creates /etc/ssl/certs for the static pods, if it is missing.
		for file in $(managed_files) $(managed_dirs) /etc/containerd/conf.d/- /etc/connman/- /etc/ssl/certs/- $unit_dir/multi-user.target.wants/-; do remove_empty_parents "$file"; done
		for directory in /run/netns /var/lib/cni/results /var/lib/cni; do existed_before path "$(resolve_path "$directory")" || rmdir "$directory" 2>/dev/null || true; done
		# It stays as long as it has a local volume.
		rmdir /var/lib/yurtadm-volumes 2>/dev/null || true
		systemctl daemon-reload
		for unit in $units; do exists "$unit_dir/$unit" || systemctl reset-failed "$unit" 2>/dev/null || true; done
		# Once the saved state is gone, a power failure must not bring back removed files.
		for directory in /etc /opt /usr/local /var/lib; do [ ! -d "$directory" ] || sync -f "$directory"; done
		# A partial saved state would be worse than none, so it is removed with one rename.
		remove "$config_dir.old"
		if existed_before path "$config_dir"; then
			for entry in "$config_dir"/* "$config_dir"/.[!.]*; do
				[ "$entry" = "$saved_state" ] || [ "$entry" = "$config_dir/node.yaml" ] || existed_before path "$entry" || remove "$entry"
			done
			# It records whether yurtadm installed the container runtime, which a repeated reset must not get wrong.
			rm -f "$config_dir/node.yaml"
			mv -T "$saved_state" "$config_dir.old"
		else
			mv -T "$config_dir" "$config_dir.old"
		fi
		rm -f /run/yurtadm.lock
	fi
	rm -f "$join_key"
	list_temp_files "$join_key" | remove_each
	remove "$config_dir.new"
	remove "$config_dir.old"
	sync /etc
}

"$function" "$@"
