#!/usr/bin/env bash
# Prints a tar file of Debian packages and their dependencies, for a lab host to install offline.
#
#   fetch-debs.sh PACKAGE[,PACKAGE]...
#
# apt checks the packages against Debian's signed index. The result is cached until it is deleted.
set -euo pipefail

packages=$1 suite=bookworm
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/debian/$suite-${packages//,/+}.tar
if [[ ! -e $out ]]; then
  mkdir -p "$(dirname "$out")"
  tmp=$(mktemp -d "$out.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  # shellcheck disable=SC2016 # The hook's shell expands it.
  TAR=$tmp/debs.tar mmdebstrap --quiet --variant=extract --mode=chrootless --include="$packages" --skip=essential/unlink \
    --extract-hook='cd "$1/var/cache/apt/archives" && tar -cf "$TAR" ./*.deb' \
    $suite "$tmp/root" "${YURTADM_DEBIAN_MIRROR:-http://deb.debian.org/debian}" >&2
  mv "$tmp/debs.tar" "$out"
fi
echo "$out"
