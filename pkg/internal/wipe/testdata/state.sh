# Prints all that a reset must leave as it was.
find / -xdev \( -path /test -o -path /tmp \) -prune -o -printf '%p %y %m %l\n' -type f -exec sha256sum {} + | sort
find /sys/fs/cgroup -type d | sort
cut -d' ' -f4,5 /proc/self/mountinfo
ls /test/active 2>/dev/null || true
ip -o link | cut -d: -f2
nft list ruleset
iptables-save 2>/dev/null | grep -v '^#' || true
cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/conf/all/accept_redirects
