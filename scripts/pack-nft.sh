#!/usr/bin/env bash
# Copies Debian's nft and its libraries to a directory, as a container's root file system.
#
#   pack-nft.sh ARCH DIR
set -euo pipefail
shopt -s inherit_errexit

debian=$("$(dirname "$0")/fetch-debian.sh" "$1" nftables,netbase)
rm -rf "$2" && mkdir -p "$2"
root=$(realpath "$2")

find_library() {
  local path
  for path in "$debian"/{usr/,}lib/*-linux-gnu/"$1"; do
    [[ ! -e $path ]] || { echo "$path" && return; }
  done
  echo "pack-nft.sh: $1 not found in Debian's packages" >&2 && return 1
}

# copy_with_libraries FILE DESTINATION: copies a program or library, and every library that it needs.
copy_with_libraries() {
  local needed library path
  [[ ! -e $root/$2 ]] || return 0
  install -D -m 755 "$1" "$root/$2"
  needed=$(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
  for library in $needed; do
    path=$(find_library "$library")
    copy_with_libraries "$path" "lib/$library"
  done
}

export LC_ALL=C
copy_with_libraries "$debian/usr/sbin/nft" usr/sbin/nft
loader=$(readelf --program-headers "$debian/usr/sbin/nft" | sed -n 's/.*interpreter: \/\(.*\)\]/\1/p')
if [[ ! -e $root/$loader ]]; then
  mkdir -p "$root/$(dirname "$loader")"
  mv "$root/lib/$(basename "$loader")" "$root/$loader"
fi
# nft looks up the names of protocols and ports in these.
install -D -m 644 -t "$root/etc" "$debian"/etc/{protocols,services}
cd "$debian" && find usr/share/doc -name copyright -type f -exec cp --parents -t "$root" {} +
