# The arguments are a function of parts.sh, the socket of the host's own runtime if it has one, the
# paths of its releases, one a line, and then the function's own arguments.
function=$1 own_socket=$2 released=$3
shift 3

fail() { lines "$@" >&2; exit 1; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }

if ! installed; then
	case $function in claim | claim_left) ;; *) exit 0 ;; esac
fi
# Version 1 of the list was not always saved on a host that had /etc/yurtadm already. All in our places is then ours.
list=
if [ -e "$before/list" ]; then
	list=$(cat "$before/list")$nl
	[ "${list%%"$nl"*}" = "$format" ] ||
		fail "$before/list does not start with \"$format\"" "reset this host with the yurtadm that installed it, or a later one"
fi

# had KIND NAME succeeds if the host had that before it was ours.
had() {
	case $list in
	*"$nl$1 $2$nl"*) ;;
	*) return 1 ;;
	esac
}

# A runtime's data cannot be sorted into theirs and ours.
runtime_is_ours() { [ -z "$own_socket" ] && ! had path "$(real /var/lib/containerd)/io.containerd.metadata.v1.bolt"; }

drop_in() { lines "$unit_dir/$1.d/10-yurtadm.conf"; }
our_units() {
	for unit in $units; do
		[ "$unit" != containerd.service ] || [ -z "$own_socket" ] || continue
		if exists "$unit_dir/$unit.d/10-yurtadm.conf" || { exists "$unit_dir/$unit" && ! had path "$unit_dir/$unit"; }; then lines "$unit"; fi
	done
}

our_trees() {
	lines "$cluster_trees"
	! runtime_is_ours || lines "$runtime_trees"
}

is_mount() {
	for point in $(mounts "$1"); do [ "$(printf %b "$point")" != "$1" ] || return 0; done
	return 1
}

# remove deletes a file or folder, unless something is mounted in it. --one-file-system alone would
# walk into a bind mount.
remove() {
	if [ -d "$1" ] && [ ! -L "$1" ]; then
		for point in $(mounts "$(real "$1")"); do
			fail "$(printf %b "$point") is still mounted, so $1 was not removed" "unmount it, and reset the host again"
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

# each_new COMMAND PATH DEPTH calls COMMAND for whatever the host did not have at or below PATH, as
# deep as the list goes. A disk that is mounted at the top stays, and is emptied.
each_new() (
	exists "$2" || exit 0
	if had path "$2" || { [ "$3" = 0 ] && is_mount "$2"; }; then
		[ -d "$2" ] && [ ! -L "$2" ] && [ "$3" -lt 3 ] || exit 0
		[ "$3" = 0 ] || ! is_mount "$2" || exit 0
		for child in "$2"/* "$2"/.[!.]* "$2"/..?*; do
			[ "$child" = "$2/lost+found" ] || each_new "$1" "$child" $(($3 + 1))
		done
	else
		"$1" "$2"
	fi
)

# tidy removes the folders above a path that are empty and were made for us.
tidy() {
	folder=${1%/*}
	while case $folder/ in /etc/?* | /opt/* | /srv/* | /usr/local/?* | /usr/libexec/*) ;; *) false ;; esac; do
		! had path "$folder" || break
		# Without a list, only folders that are no part of a plain system count as ours.
		[ -n "$list" ] || case $folder in */cni* | */containerd* | *.service.d | *.path.d) ;; *) break ;; esac
		[ ! -e "$folder" ] || rmdir "$folder" 2>/dev/null || break
		folder=${folder%/*}
	done
}

# give_back returns a file to what it was: absent, or the copy that was kept.
give_back() {
	if exists "$before/files$1"; then
		# shellcheck disable=SC3013 # dash, bash and BusyBox all have -ef.
		if [ ! -L "$1" ] && [ "$before/files$1" -ef "$1" ]; then
			rm -f "$before/files$1"
		else
			mkdir -p "${1%/*}"
			mv -fT "$before/files$1" "$1"
		fi
	elif ! had path "$1"; then
		rm -f "$1"
	fi
}
changed() { exists "$before/files$1" || { exists "$1" && ! had path "$1"; }; }

# halves prints what cut-off writes of a file have left beside it.
halves() {
	for half in "${1%/*}/.${1##*/}".part* "${1%/*}/.${1##*/}".????????.part; do ! exists "$half" || lines "$half"; done
}

unplumb() {
	for program in /usr/local/bin/yurt-node /opt/yurtadm/current/usr/local/bin/yurt-node /opt/yurtadm/good/usr/local/bin/yurt-node; do
		if [ -x "$program" ]; then
			"$program" unplumb "$@"
			return
		fi
	done
}
