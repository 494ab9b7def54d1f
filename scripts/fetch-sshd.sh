#!/usr/bin/env bash
# Prints a directory that contains sshd, sftp-server, sudo and tcsh for the SSH tests. They are unpacked and not
# installed, because installing would start a server on this machine.
set -euo pipefail

out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/debian/sshd-sftp-$(dpkg-query -W -f '${Version}' openssh-client | tr : _)
if [[ ! -d $out ]]; then
  echo "fetching sshd and sudo" >&2
  mkdir -p "$(dirname "$out")"
  tmp=$(mktemp -d "$out.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  cd "$tmp"
  download() { apt-get -qq -o APT::Sandbox::User=root download openssh-server openssh-sftp-server libwrap0 sudo tcsh >&2; }
  download || { apt-get -qq update >&2 && download; }
  for deb in *.deb; do dpkg-deb --extract "$deb" root; done
  # The tests overlay only /usr on the machine's file system.
  [[ ! -f root/bin/tcsh ]] || cp --remove-destination root/bin/tcsh root/usr/bin/
  mv -T root "$out"
fi
echo "$out"
