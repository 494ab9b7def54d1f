#!/usr/bin/env bash
# Loads the kernel modules and raises the limit that lab hosts need but cannot set up themselves. The changes
# last until the next boot.
set -euo pipefail

if ((EUID != 0)); then
  # shellcheck disable=SC2016 # The user's shell expands it.
  echo 'The lab needs root: sudo env "PATH=$PATH" make ...' >&2
  exit 1
fi

# They may be built in. If one is really missing, preflight reports it.
modprobe -qa overlay br_netfilter vxlan nf_tables nf_conntrack sch_tbf nft_numgen 2>/dev/null || true

instances=/proc/sys/fs/inotify/max_user_instances
if (($(<"$instances") < 1024)); then
  echo "raising fs.inotify.max_user_instances to 1024, since all hosts share it" >&2
  echo 1024 >"$instances"
fi
