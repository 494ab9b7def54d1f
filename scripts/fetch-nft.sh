#!/usr/bin/env bash
# Prints a folder that holds Debian's nft with the libraries it loads, laid out as a container's root.
#
#   fetch-nft.sh ARCH
#
# apt checks the packages against Debian's signed index. The result is cached under a digest of this script.
set -euo pipefail

arch=$1
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/upstream/nft-$arch-$(sha256sum <"$0" | cut -c1-16)
if [[ -d $out ]]; then
  echo "$out"
  exit
fi

for tool in mmdebstrap readelf; do
  command -v $tool >/dev/null || { echo "fetch-nft.sh needs $tool: apt-get install mmdebstrap binutils debian-archive-keyring" >&2 && exit 1; }
done
echo "fetching nft for $arch" >&2
mkdir -p "$(dirname "$out")"
tmp=$(mktemp -d "$out.XXXXXX")
trap 'rm -rf "$tmp"' EXIT
debian=$tmp/debian
mmdebstrap --quiet --variant=extract --mode=chrootless --architectures="$arch" --include=nftables,netbase \
  bookworm "$debian" "${YURTADM_DEBIAN_MIRROR:-http://deb.debian.org/debian}" >&2

# take FILE PLACE: copies a program or library, and every library that it needs.
take() {
  local library
  [[ ! -e $tmp/root/$2 ]] || return 0
  install -D -m 755 "$1" "$tmp/root/$2"
  for library in $(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'); do
    take "$(locate "$library")" "lib/$library"
  done
}

locate() {
  local path
  for path in "$debian"/{usr/,}lib/*-linux-gnu/"$1"; do
    [[ ! -e $path ]] || { echo "$path" && return; }
  done
  echo "fetch-nft.sh: Debian's packages lack $1" >&2 && return 1
}

take "$debian/usr/sbin/nft" usr/sbin/nft
loader=$(readelf --program-headers "$debian/usr/sbin/nft" | sed -n 's/.*interpreter: \/\(.*\)\]/\1/p')
if [[ ! -e $tmp/root/$loader ]]; then
  mkdir -p "$tmp/root/$(dirname "$loader")"
  mv "$tmp/root/lib/$(basename "$loader")" "$tmp/root/$loader"
fi
# nft looks up the names of protocols and ports in these.
install -D -m 644 -t "$tmp/root/etc" "$debian"/etc/{protocols,services}
(cd "$debian" && find usr/share/doc -name copyright -type f -exec install -D -m 644 {} "$tmp/root/{}" \;)
mv -T "$tmp/root" "$out"
echo "$out"
