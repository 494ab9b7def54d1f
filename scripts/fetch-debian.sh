#!/usr/bin/env bash
# Prints a directory that contains Debian packages and their dependencies, unpacked and not installed.
#
#   fetch-debian.sh ARCH PACKAGE[,PACKAGE]...
#
# apt checks the packages against Debian's signed index. The result is cached until it is deleted.
set -euo pipefail

arch=$1 packages=$2 suite=bookworm
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/debian/$suite-$arch-${packages//,/+}
if [[ ! -d $out ]]; then
  command -v mmdebstrap >/dev/null || { echo "fetch-debian.sh: run apt-get install mmdebstrap debian-archive-keyring" >&2 && exit 1; }
  echo "fetching $packages for $arch" >&2
  mkdir -p "$(dirname "$out")"
  tmp=$(mktemp -d "$out.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  mmdebstrap --quiet --variant=extract --mode=chrootless --architectures="$arch" --include="$packages" \
    $suite "$tmp/root" "${YURTADM_DEBIAN_MIRROR:-http://deb.debian.org/debian}" >&2
  mv -T "$tmp/root" "$out"
fi
echo "$out"
