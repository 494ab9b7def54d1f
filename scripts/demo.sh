#!/usr/bin/env bash
# Builds a cluster on six lab hosts and upgrades one pool's daemons and application, showing each command. "down" removes it.
set -euo pipefail
cd "$(dirname "$0")/.."

export YURTADM_HOME=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/demo
lab() { bin/lab --name demo "$@"; }

case ${1:-up} in
  shell)
    # The lab is isolated from other networks, so the shell runs in the operator's network namespace.
    PATH=$PWD/bin:$(scripts/build-upstream.sh kubernetes-1.36):$PATH KUBECONFIG=$YURTADM_HOME/clusters/demo/kubeconfig \
      lab run "${SHELL:-bash}"
    exit
    ;;
  down)
    lab down
    rm -rf "$YURTADM_HOME"
    exit
    ;;
esac

show() {
  printf '\n$ %s\n' "$*"
  lab run "bin/$1" "${@:2}"
}

"$0" down
lab up cp1 cp2 cp3 edge1 edge2 edge3
eval "$(lab env)"

show yurtadm init --ha --name demo --image dist/shop-v1.tar \
  --control-plane "$LAB_HOST_CP1,$LAB_HOST_CP2,$LAB_HOST_CP3" \
  --ssh-key "$LAB_KEY" --known-hosts "$LAB_KNOWN_HOSTS"
show yurtadm join --pool hangzhou --hosts "$LAB_HOST_EDGE1,$LAB_HOST_EDGE2"
show yurtadm join --pool beijing --hosts "$LAB_HOST_EDGE3"
show yurtadm pool set hangzhou till.replicas=2
show yurtadm upgrade --pool hangzhou --image dist/shop-v2.tar
show yurtadm status

printf '\nThe cluster is up. "make demo-shell" opens a shell with yurtadm and kubectl for it; "make demo-down" removes it.\n'
