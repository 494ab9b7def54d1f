# Prints one fact per line, as a key and its value. It changes nothing, and needs only tools that every
# systemd host has.
set +e

echo "hostname $(uname -n)"
echo "machine $(uname -m)"
echo "kernel $(uname -r)"
echo "machine-id $(cat /etc/machine-id 2>/dev/null)"
echo "time $(date +%s)"
echo "cpus $(nproc)"
# The version, and then the controllers: those of the v2 root, or the options of the v1 mounts. The kubelet
# reads the same. /proc/cgroups also lists controllers that are not mounted.
cgroup=$(stat -fc %T /sys/fs/cgroup)
if [ "$cgroup" = cgroup2fs ]; then
	echo "cgroup $cgroup $(cat /sys/fs/cgroup/cgroup.controllers)"
else
	echo "cgroup $cgroup $(sed -n 's/^[^ ]* [^ ]* cgroup \([^ ]*\) .*/\1/p' /proc/mounts | tr ',\n' '  ')"
fi
sed -n 's/^MemTotal: *\([0-9]*\).*/memory-kib \1/p; s/^SwapTotal: *\([0-9]*\).*/swap-kib \1/p' /proc/meminfo
sed -n 's/^CapBnd:[[:space:]]*/capabilities /p' /proc/self/status
[ -d /run/systemd/system ] && echo "systemd yes"

# The arguments are directories, which may not exist yet.
for dir; do
	at=$(readlink -m "$dir")
	until [ -e "$at" ]; do at=$(dirname "$at"); done
	echo "disk $dir $(stat -c %d "$at") $(stat -fc '%a %b %S' "$at") ,$(findmnt -no OPTIONS -T "$at" | tail -n 1),"
done

if systemctl -q is-active firewalld 2>/dev/null; then
	echo "firewall firewalld"
	[ -e /etc/firewalld/services/yurtadm.xml ] || ! firewalld_has_runtime_rules || echo "firewalld-unsaved yes"
elif grep -qsx ENABLED=yes /etc/ufw/ufw.conf && command -v ufw >/dev/null; then
	echo "firewall ufw"
fi
[ -e /etc/NetworkManager/NetworkManager.conf ] && echo "network-manager yes"
grep -qsx 1 /sys/fs/selinux/enforce && echo "selinux enforcing"

# Pods cannot use systemd-resolved's stub on the host's loopback.
if grep -qs '^nameserver 127\.0\.0\.53' /etc/resolv.conf && [ -e /run/systemd/resolve/resolv.conf ]; then
	echo "resolv-conf /run/systemd/resolve/resolv.conf"
elif [ -e /etc/resolv.conf ]; then
	echo "resolv-conf /etc/resolv.conf"
fi

# A module is available if it is loaded or built in, which /proc and /sys show, or if it can be loaded.
check_module() { [ -e "$2" ] || [ -d "/sys/module/$1" ] || modprobe -nq "$1" 2>/dev/null || echo "missing-module $1"; }
grep -qw overlay /proc/filesystems || check_module overlay ''
check_module br_netfilter /proc/sys/net/bridge
check_module vxlan ''

# If these two are built in, only modules.builtin shows them. Without that file the result is unknown.
if [ -e "/lib/modules/$(uname -r)/modules.builtin" ]; then
	[ -z "$(check_module sch_ingress ''; check_module cls_bpf '')" ] || echo "no-tc-filter module"
fi
[ -e /proc/sys/kernel/unprivileged_bpf_disabled ] || echo "no-tc-filter bpf"
read -r cookies 2>/dev/null </proc/sys/net/ipv4/tcp_syncookies && echo "syncookies $cookies"

for program in containerd dockerd kubelet k3s k0s; do
	path=$(command -v "$program") && echo "runtime $path"
done
[ -e /etc/containerd/config.toml ] && echo "runtime /etc/containerd/config.toml"
# Since version 2, containerd reports its cgroup driver to the kubelet.
if containerd --version 2>/dev/null | grep -q ' v\?1\.' && ! containerd config dump 2>/dev/null | grep -q 'SystemdCgroup = true'; then
	echo "containerd cgroupfs"
fi

sed '1d; s/^/route /' /proc/net/route
grep -B1 '/32 host LOCAL' /proc/net/fib_trie | sed -n 's/.*-- /address /p'
cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) [0-9A-F:]* 0A .*/listening \1/p'
cat /proc/net/udp /proc/net/udp6 2>/dev/null | sed -n 's/^ *[0-9]*: [0-9A-F]*:\([0-9A-F]*\) .*/udp \1/p'
ss -Hltnp 2>/dev/null | sed -n 's/^[^:]*[^ ]*:\([0-9]*\) .*users:(("\([^"]*\)",pid=\([0-9]*\).*/listener \1 \2 (pid \3)/p'
exit 0
