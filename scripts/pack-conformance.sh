#!/usr/bin/env bash
# Prints a folder with Kubernetes' end-to-end suite, e2e.test, and agnhost.tar: the files of a stand-in
# for its test images, with Debian's tools where upstream has Alpine's.
set -euo pipefail

scripts=$(dirname "$(realpath "$0")")
cd "$scripts/../test/conformance"
key=$({ cat "$scripts/${0##*/}" ./*; go env GOVERSION; } | sha256sum | cut -c1-16)
out=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/conformance-$key
if [[ ! -d $out ]]; then
  echo "building Kubernetes' end-to-end suite" >&2
  tools=$("$scripts/fetch-debian.sh" "$(go env GOARCH)" bash,bind9-dnsutils,coreutils,curl,dash,grep,hostname,libc-bin,netcat-openbsd)
  tmp=$(mktemp -d "$out.XXXXXX")
  trap 'rm -rf "$tmp"' EXIT
  export CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false -tags=providerless,grpcnotrace'
  go test -c -vet=off -ldflags '-s -w' -o "$tmp/e2e.test" k8s.io/kubernetes/test/e2e
  cp -a "$tools" "$tmp/root"
  go build -ldflags '-s -w' -o "$tmp/root/" tool
  mv "$tmp/root/ginkgo" "$tmp/"
  ln -s nc.openbsd "$tmp/root/bin/nc"
  tar -C "$tmp/root" --exclude ./usr/share --exclude ./var/cache --exclude ./dev -cf "$tmp/agnhost.tar" .
  rm -r "$tmp/root"
  mv -T "$tmp" "$out"
fi
echo "$out"
