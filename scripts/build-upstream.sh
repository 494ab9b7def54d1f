#!/usr/bin/env bash
# Builds one upstream part from its pinned module and prints the folder that holds its programs.
#
#   build-upstream.sh PART [ARCH]      PART is a folder of cluster-images/upstream
#
# The result is cached under a digest of the module, this script and the Go version.
set -euo pipefail

part=$1
arch=${2:-amd64}
self=$(realpath "$0")
cd "$(dirname "$self")/../cluster-images/upstream/$part"

key=$({ cat "$self" ./*; go env GOVERSION; } | sha256sum | cut -c1-16)
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/upstream/$part-$arch-$key
if [[ -d $out ]]; then
  echo "$out"
  exit
fi

version() { go list -m -f '{{.Version}}' "$1"; }

export CGO_ENABLED=0 GOOS=linux GOARCH=$arch GOFLAGS='-trimpath -buildvcs=false'
packages=tool tags='' ldflags='-s -w'
case $part in
  kubernetes-*)
    release=$(version k8s.io/kubernetes)
    tags=providerless,grpcnotrace
    for pkg in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
      ldflags+=" -X $pkg.gitVersion=$release -X $pkg.gitMajor=1 -X $pkg.gitMinor=$(cut -d. -f2 <<<"$release")"
    done
    ;;
  containerd) tags=no_btrfs,no_devmapper,no_zfs ;;
  runc)
    CGO_ENABLED=1 tags=seccomp,netgo,osusergo
    ldflags+=' -linkmode external -extldflags -static'
    ;;
  cni-plugins-*)
    ldflags+=" -X github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=$(version github.com/containernetworking/plugins)"
    ;;
  coredns) packages=. ;;
esac

echo "building $part for $arch" >&2
mkdir -p "$(dirname "$out")"
tmp=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$tmp"' EXIT
go build -tags "$tags" -ldflags "$ldflags" -o "$tmp/" "$packages"
# Go names a program after its package, and etcd's is called server.
[[ $part != etcd-* ]] || mv "$tmp/server" "$tmp/etcd"
mv -T "$tmp" "$out"
echo "$out"
