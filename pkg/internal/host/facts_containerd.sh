# Describes the containerd that listens on the socket $1, and prints nothing for another runtime.
# The binary and the config file are read from the process, because they may not be the defaults.
set +e

# shellcheck disable=SC3013 # dash, bash and BusyBox all have -ef.
inodes=$(while read -r _ _ _ flags _ _ inode path; do
	[ "$flags" = 00010000 ] && [ "$path" -ef "$1" ] && echo "socket:[$inode]"
done </proc/net/unix)
[ -n "$inodes" ] || exit 0

# shellcheck disable=SC2010,SC2013 # These names are numbers.
for comm in $(grep -lsx containerd /proc/[0-9]*/comm); do
	process=${comm%/comm}
	# Another user's program must not run as root.
	[ -O "$process" ] || continue
	ls -l "$process/fd" 2>/dev/null | grep -qF "$inodes" || continue
	file=$(tr '\0' '\n' <"$process/cmdline" | sed -nE '/^--?(c|config)$/{n;p;}; s/^--?(c|config)=//p' | tail -n 1)
	file=${file:-/etc/containerd/config.toml}
	cd "$process/cwd" || exit 0
	[ -e "$file" ] && source=$file || source=/dev/null
	dump=$("$process/exe" --config "$source" config dump 2>/dev/null) || exit 0
	printf '%s\0%s\0' "$file" "$("$process/exe" --version)"
	if [ -e "$file" ]; then
		version=$(sed -nE '/^[[:space:]]*\[/q; s/^[[:space:]]*version[[:space:]]*=[[:space:]]*([0-9]+).*/\1/p' "$file")
		printf %s "${version:-1}"
	fi
	printf '\0'
	# Registry passwords stay on the host.
	printf '%s\n' "$dump" | grep -E '^ *(\[|(disabled_plugins|config_path|use_local_image_pull|disable_snapshot_annotations|discard_unpacked_layers|max_concurrent_downloads|image_pull_with_sync_fs) = )'
	exit 0
done
exit 0
