# Simulates an installation and a running cluster. Each paragraph is one stage.
put() { mkdir -p "${1%/*}"; printf '%s\n' "${2-ours}" >"$1.new"; mv -f "$1.new" "$1"; }
unit() { put "/etc/systemd/system/$1"; put "/etc/systemd/system/$1.d/10-yurtadm.conf"; put "/test/active/$1"; link "/etc/systemd/system/$1" "/etc/systemd/system/multi-user.target.wants/$1"; }
link() { mkdir -p "${2%/*}"; ln -sfn "$1" "$2"; }
add_to_release() { put "/opt/yurtadm/releases/1$1"; link "/opt/yurtadm/current$1" "$1"; }
# shellcheck disable=SC2217 # It must not keep the caller's input open.
start() { mkdir -p "/sys/fs/cgroup/$1"; sleep 600 </dev/null >/dev/null 2>&1 & echo $! >"/sys/fs/cgroup/$1/cgroup.procs"; }
socket=${1-}

put /etc/modules-load.d/yurtadm.conf
put /etc/sysctl.d/99-yurtadm.conf
echo 1 >/proc/sys/net/ipv4/ip_forward
echo '192.0.2.9 db # yurtadm' >>/etc/hosts
put /usr/local/bin/.yurt-node.part
put /etc/yurtadm-join.key

put /etc/yurtadm/node.yaml "criSocket: '$socket'"
put /etc/kubernetes/pki/ca.crt
put /etc/systemd/system/yurt-node.service
for file in /etc/systemd/network/00-00-yurtadm.network /etc/systemd/network/00-00-yurtadm.link /opt/cni/bin/yurt-portmap /opt/cni/bin/yurt-nft/lib/nft; do put $file; done
sed -i '1i # BEGIN yurtadm\ndenyinterfaces yurt0\n# END yurtadm' /etc/dhcpcd.conf
put /etc/connman/main.conf "$(printf '%s\n' '# Created by yurtadm' '[General]' '# BEGIN yurtadm' '[General]' NetworkInterfaceBlacklist=yurt0 '# END yurtadm')"

put /opt/yurtadm/releases/1/release.json '{"files": [{"path": "/opt/acme/bin/a tool"}]}'
link releases/1 /opt/yurtadm/current
for file in /usr/local/bin/yurt-node /usr/local/bin/kubelet '/opt/acme/bin/a tool'; do add_to_release "$file"; done
install /test/yurt-node /opt/yurtadm/releases/1/usr/local/bin/yurt-node
for name in yurt-node.service kubelet.service yurthub.service yurt-switch.path; do unit $name; done
put /etc/containerd/certs.d/_default/hosts.toml

if [ -z "$socket" ]; then
	unit containerd.service
	for file in /usr/local/bin/runc /etc/containerd/conf.d/a.toml; do add_to_release $file; done
	put /etc/containerd/config.toml
	put /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db
	mkdir -p /opt/containerd/bin /run/containerd/task/rootfs
	mount -t tmpfs rootfs /run/containerd/task/rootfs
	start system.slice/containerd.service
	put /run/netns/cni-1
	unshare --net=/run/netns/cni-1 true
fi

for file in /var/lib/kubelet/config.yaml /var/lib/etcd/member/db /var/lib/yurthub/cache /var/log/pods/a/0.log /run/yurtadm/ipam/1 \
	/var/lib/yurtadm/store/index.json /var/lib/yurtadm/record.json /var/log/yurtadm-audit/audit.log /usr/libexec/kubernetes/a /opt/cni/bin/bridge /opt/cni/bin/yurt-ipam \
	/etc/cni/net.d/10-yurtadm.conflist /var/lib/cni/results/yurtadm-1-eth0; do put $file; done
start kubepods.slice/pod1/a
mkdir -p '/var/lib/kubelet/pods/1/a volume'
mount --rbind /data '/var/lib/kubelet/pods/1/a volume'
ip link add yurt0 type bridge
ip link add yurt-vxlan type vxlan id 7445 dstport 8472
nft 'add table ip yurtadm; add table ip kube-proxy; add table ip6 kube-proxy; add table ip cni_hostport'
if command -v iptables >/dev/null; then
	iptables -N KUBE-FIREWALL
	iptables -A KUBE-FIREWALL -d 127.0.0.0/8 ! -s 127.0.0.0/8 -m comment --comment 'block incoming' -j DROP
	iptables -I INPUT -j KUBE-FIREWALL
	iptables -t mangle -N KUBE-IPTABLES-HINT
	iptables -t nat -N CNI-HOSTPORT-DNAT
	iptables -t nat -N CNI-DN-1
	iptables -t nat -A PREROUTING -j CNI-HOSTPORT-DNAT
	iptables -t nat -A CNI-HOSTPORT-DNAT -m comment --comment 'dnat name: "yurtadm" id: "1"' -j CNI-DN-1
fi
