# Lists what an earlier cluster may have left below the root directory $1, as pairs of a kind and a value, each
# terminated by a NUL. It changes nothing.
cd "$1" || exit
set +e

pair() { printf '%s\0%s\0' "$1" "$2"; }
# files KIND PATH... prints the paths that exist and are not directories.
files() {
	kind=$1
	shift
	for path; do
		if [ -e "$path" ] || [ -L "$path" ]; then [ -d "$path" ] || pair "$kind" "/$path"; fi
	done
}

# containerd reads hidden files too. The kubelet does not run hidden manifests.
for extension in conf conflist json; do files cni-config etc/cni/net.d/*."$extension" etc/cni/net.d/.*."$extension"; done
files static-pod etc/kubernetes/manifests/*
files kubelet-drop-in etc/kubernetes/kubelet.conf.d/*.conf
for name in pki/kubelet-client-current.pem pki/kubelet-server-current.pem cpu_manager_state memory_manager_state; do
	files kubelet-state "var/lib/kubelet/$name"
done
for name in admin super-admin controller-manager scheduler; do files control-plane "etc/kubernetes/$name.conf"; done
for name in apiserver apiserver-etcd-client apiserver-kubelet-client front-proxy-client etcd/server etcd/peer etcd/healthcheck-client; do
	files control-plane "etc/kubernetes/pki/$name.crt" "etc/kubernetes/pki/$name.key"
done
for dir in var/lib/yurthub/cache var/lib/yurthub/pki; do
	[ -z "$(ls -A "$dir" 2>/dev/null)" ] || pair hub-state "/$dir"
done

for prefix in etc run usr/local/lib usr/lib lib; do
	[ ! -L "$prefix" ] || continue # /lib is usually /usr/lib.
	for unit in kubelet containerd yurthub; do
		for file in "$prefix/systemd/system/$unit.service.d"/*.conf; do
			! grep -qs '^[[:space:]]*ExecStart[[:space:]]*=' "$file" || pair unit-override "/$file"
		done
	done
done

for link in cni0 flannel.1 kube-ipvs0 kube-bridge cilium_host cilium_vxlan vxlan.calico weave; do
	[ ! -e "sys/class/net/$link" ] || pair link "$link"
done
for address in $(iptables-save 2>/dev/null | sed -n 's|^-A KUBE-SERVICES -d \([0-9.]*\)/32 .*|\1|p' | sort -u); do
	pair service-ip "$address"
done
exit 0
