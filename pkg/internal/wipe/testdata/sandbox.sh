# Runs a test program in a scratch root, inside new mount, network and process namespaces.
# Arguments: an empty directory, yurt-node, a cgroup, the test program and its arguments.
set -eu
root=$1 node=$2 cgroup=$3 program=$4
shift 4
mount -t tmpfs -o mode=755 scratch "$root"
mkdir -p "$root/test"
cp testdata/*.sh "$node" "$root/test"
cp "$program" "$root/test/program"
cd "$root"
mkdir -p usr/local/bin usr/local/sbin usr/libexec etc/systemd/system etc/sysctl.d opt run var/lib var/log proc dev sys/fs/cgroup tmp
for dir in usr/bin usr/sbin usr/lib usr/lib64 bin sbin lib lib64 etc/alternatives; do
	[ -d "/$dir" ] || continue
	mkdir -p "$dir"
	mount --bind -o ro "/$dir" "$dir"
done
mknod -m 666 dev/null c 1 3
mount -t proc proc proc
# These settings belong to the whole machine.
for dir in proc/sys/vm proc/sys/kernel; do mount --bind -o ro "$dir" "$dir"; done
mount --bind "$cgroup" sys/fs/cgroup
install test/systemctl.sh usr/local/sbin/systemctl
exec chroot . sh -c 'mount --make-shared /; "$@"; exit' sh /test/program "$@"
