#!/usr/bin/env bash
# Installs the Debian packages that images, the lab and the tests need, if any is missing.
#
#   install-packages.sh [--only] [PACKAGE]...
set -euo pipefail

wanted=(
  gcc libc6-dev libseccomp-dev pkgconf # runc
  mmdebstrap                           # lab hosts, and nft for kube-proxy
  binutils ca-certificates debian-archive-keyring iproute2 iptables nftables openssh-client openssl procps util-linux
  "$@"
)
[[ ${1-} != --only ]] || wanted=("${@:2}")
if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian, so install these yourself: ${wanted[*]}" >&2
  exit
fi
missing=()
for package in "${wanted[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

sudo=()
((EUID == 0)) || sudo=(sudo)
echo "installing ${missing[*]}" >&2
# A failing third-party repository must not prevent installing Debian's own packages.
"${sudo[@]}" apt-get -qq update || true
"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
