# Prints a line for each of the units in the arguments, and for each container of kube-system that has failed again
# after a restart: its kind, its restart count, and its name. A container's name is that of its log file.
root=$1
shift
for unit; do echo "unit $(systemctl show -p NRestarts --value "$unit") $unit"; done
# shellcheck disable=SC2012 # Kubernetes' names have no spaces.
ls -tL "$root"/var/log/containers/*_kube-system_*.log 2>/dev/null | while read -r link; do
	# Only the latest container of each name counts.
	case ${seen-} in *" ${link%-*} "*) continue ;; esac
	seen="${seen-} ${link%-*} "
	id=${link##*-}
	log=$(readlink "$link") || continue
	restarts=$(basename "$log" .log)
	# The API may be down, and ctr does not show how a container exited.
	status=$root/var/lib/containerd/io.containerd.grpc.v1.cri/containers/${id%.log}/status
	# The reason is Unknown after a reboot.
	if [ "$restarts" != 0 ] && grep -sE '"ExitCode":-?[1-9]' "$status" | grep -qvF '"Reason":"Unknown"'; then echo "container $restarts ${link##*/}"; fi
done
