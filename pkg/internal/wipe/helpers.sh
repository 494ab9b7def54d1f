# The arguments are a function of steps.sh, the socket of the host's own container runtime if it has one, the
# paths of its releases' files (one per line), and then the function's own arguments.
function=$1 host_cri_socket=$2 release_files=$3
shift 3

fail() { lines "$@" >&2; exit 1; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }

if ! is_installed; then
	case $function in remove_host_state | remove_host_state_remaining) ;; *) exit 0 ;; esac
fi
# Version 1 of the list was not always saved on a host that already had /etc/yurtadm. Everything in yurtadm's
# paths then counts as managed.
saved_list=
if [ -e "$saved_state/list" ]; then
	saved_list=$(cat "$saved_state/list")$nl
	[ "${saved_list%%"$nl"*}" = "$format" ] ||
		fail "$saved_state/list does not start with \"$format\"" "reset this host with the yurtadm that installed it, or a later one"
fi

# existed_before KIND NAME succeeds if that item existed before the installation.
existed_before() {
	case $saved_list in
	*"$nl$1 $2$nl"*) ;;
	*) return 1 ;;
	esac
}

# A runtime's data cannot be split into the host's and yurtadm's.
is_runtime_managed() { [ -z "$host_cri_socket" ] && ! existed_before path "$(resolve_path /var/lib/containerd)/io.containerd.metadata.v1.bolt"; }

drop_in_path() { lines "$unit_dir/$1.d/10-yurtadm.conf"; }
managed_units() {
	for unit in $units; do
		[ "$unit" != containerd.service ] || [ -z "$host_cri_socket" ] || continue
		if exists "$unit_dir/$unit.d/10-yurtadm.conf" || { exists "$unit_dir/$unit" && ! existed_before path "$unit_dir/$unit"; }; then lines "$unit"; fi
	done
}

managed_dirs() {
	lines "$cluster_dirs"
	! is_runtime_managed || lines "$runtime_dirs"
}

is_mount() {
	for mount_point in $(list_mounts "$1"); do [ "$(printf %b "$mount_point")" != "$1" ] || return 0; done
	return 1
}

# remove deletes a file or directory, unless something is mounted in it. --one-file-system alone would descend
# into a bind mount.
remove() {
	if [ -d "$1" ] && [ ! -L "$1" ]; then
		for mount_point in $(list_mounts "$(resolve_path "$1")"); do
			fail "$(printf %b "$mount_point") is still mounted, so $1 was not removed" "unmount it, and reset the host again"
		done
	fi
	rm -rf --one-file-system "$1"
}

# remove_each deletes the files that its input lists.
remove_each() { while read -r listed; do rm -f "$listed"; done; }

remove_durably() {
	remove "$1"
	sync "${1%/*}/"
}

# for_each_new_path COMMAND PATH DEPTH calls COMMAND for everything at or below PATH that did not exist
# before, as deep as the saved list goes. A disk that is mounted at the top stays mounted, and is emptied.
for_each_new_path() (
	exists "$2" || exit 0
	if existed_before path "$2" || { [ "$3" = 0 ] && is_mount "$2"; }; then
		[ -d "$2" ] && [ ! -L "$2" ] && [ "$3" -lt 3 ] || exit 0
		[ "$3" = 0 ] || ! is_mount "$2" || exit 0
		for child in "$2"/* "$2"/.[!.]* "$2"/..?*; do
			[ "$child" = "$2/lost+found" ] || for_each_new_path "$1" "$child" $(($3 + 1))
		done
	else
		"$1" "$2"
	fi
)

# remove_empty_parents removes the empty directories above a path that were created for yurtadm.
remove_empty_parents() {
	directory=${1%/*}
	while case $directory/ in /etc/?* | /opt/* | /srv/* | /usr/local/?* | /usr/libexec/*) ;; *) false ;; esac; do
		! existed_before path "$directory" || break
		# Without a saved list, remove only directories that a default system does not have.
		[ -n "$saved_list" ] || case $directory in */cni* | */containerd* | *.service.d | *.path.d) ;; *) break ;; esac
		[ ! -e "$directory" ] || rmdir "$directory" 2>/dev/null || break
		directory=${directory%/*}
	done
}

# restore_file restores a file from its backup copy, or removes it if it did not exist before.
restore_file() {
	if exists "$saved_state/files$1"; then
		# shellcheck disable=SC3013 # dash, bash and BusyBox all have -ef.
		if [ ! -L "$1" ] && [ "$saved_state/files$1" -ef "$1" ]; then
			rm -f "$saved_state/files$1"
		else
			mkdir -p "${1%/*}"
			mv -fT "$saved_state/files$1" "$1"
		fi
	elif ! existed_before path "$1"; then
		rm -f "$1"
	fi
}
is_changed() { exists "$saved_state/files$1" || { exists "$1" && ! existed_before path "$1"; }; }

# list_temp_files prints the temporary files that interrupted writes of a file left next to it.
list_temp_files() {
	for temp_file in "${1%/*}/.${1##*/}".part* "${1%/*}/.${1##*/}".????????.part; do ! exists "$temp_file" || lines "$temp_file"; done
}

# net_cleanup runs yurt-node's network cleanup command, which is named "unplumb".
net_cleanup() {
	for program in /usr/local/bin/yurt-node /opt/yurtadm/current/usr/local/bin/yurt-node /opt/yurtadm/good/usr/local/bin/yurt-node; do
		if [ -x "$program" ]; then
			"$program" unplumb "$@"
			return
		fi
	done
}
