#!/usr/bin/env bash
# Fills a folder with Debian's nft and the libraries it loads, laid out as a container's root.
#
#   pack-nft.sh ARCH FOLDER
set -euo pipefail
shopt -s inherit_errexit

debian=$("$(dirname "$0")/fetch-debian.sh" "$1" nftables,netbase)
rm -rf "$2" && mkdir -p "$2"
root=$(realpath "$2")

locate() {
  local path
  for path in "$debian"/{usr/,}lib/*-linux-gnu/"$1"; do
    [[ ! -e $path ]] || { echo "$path" && return; }
  done
  echo "pack-nft.sh: Debian's packages lack $1" >&2 && return 1
}

# take FILE PLACE: copies a program or library, and every library that it needs.
take() {
  local needed library path
  [[ ! -e $root/$2 ]] || return 0
  install -D -m 755 "$1" "$root/$2"
  needed=$(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
  for library in $needed; do
    path=$(locate "$library")
    take "$path" "lib/$library"
  done
}

export LC_ALL=C
take "$debian/usr/sbin/nft" usr/sbin/nft
loader=$(readelf --program-headers "$debian/usr/sbin/nft" | sed -n 's/.*interpreter: \/\(.*\)\]/\1/p')
if [[ ! -e $root/$loader ]]; then
  mkdir -p "$root/$(dirname "$loader")"
  mv "$root/lib/$(basename "$loader")" "$root/$loader"
fi
# nft looks up the names of protocols and ports in these.
install -D -m 644 -t "$root/etc" "$debian"/etc/{protocols,services}
cd "$debian" && find usr/share/doc -name copyright -type f -exec cp --parents -t "$root" {} +
