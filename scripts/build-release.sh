#!/usr/bin/env bash
# Builds yurtadm and the demo images of the released commit, and prints the directory that contains
# their bin and dist. The result is cached outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=8719587
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/released/$commit

if [[ ! -d $out ]]; then
  git cat-file -e "$commit^{commit}" 2>/dev/null ||
    { echo "the released commit $commit is missing from this checkout: run git fetch --unshallow" >&2 && exit 1; }
  mkdir -p "$(dirname "$out")"
  tmp=$(mktemp -d "$out.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  git archive "$commit" | tar -x -C "$tmp"
  mv -T "$tmp" "$out"
fi
if [[ ! -x $out/bin/yurtadm || ! -s $out/dist/demo-v1.tar || ! -s $out/dist/demo-v2.tar ]]; then
  echo "building the released commit $commit" >&2
  # The variables of a calling make must not change what was released.
  env -u MAKEFLAGS -u VERSION -u ARCHES make -C "$out" build images >&2
fi
echo "$out"
