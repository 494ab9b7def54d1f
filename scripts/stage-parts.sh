#!/usr/bin/env bash
# Puts parts in dist/parts/ARCH/PART, the build context that the Kubefiles in cluster-images copy from.
#
#   [ARCHES="amd64 arm64"] [VERSION=v1.2.3] stage-parts.sh PART...
#
# A PART is a folder of cluster-images/upstream, nft, yurtadm (our own programs) or hello-VERSION.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'

# compile FOLDER SETTING PACKAGE...: Go leaves a program alone that is up to date.
compile() {
  GOOS=linux GOARCH=$arch go build -ldflags "-s -w ${2:+-X $2}" -o "$1/" "${@:3}"
}

# share FROM FOLDER: hard links cost nothing, but do not reach across file systems.
share() {
  rm -rf "$2"
  cp -al "$1" "$2" 2>/dev/null || { rm -rf "$2" && cp -a "$1" "$2"; }
}

for arch in ${ARCHES:-amd64}; do
  mkdir -p "dist/parts/$arch"
  for part in "$@"; do
    to=dist/parts/$arch/$part
    case $part in
      yurtadm)
        compile "$to" "${VERSION:+$(go list -m)/pkg/internal/version.release=$VERSION}" \
          ./cmd/yurt-node ./cmd/yurt-daemon-controller ./cluster-images/programs/pause
        ;;
      hello-*) compile "$to" "main.version=${part#hello-}" ./cluster-images/programs/hello ;;
      nft) from=$(scripts/fetch-nft.sh "$arch") && share "$from" "$to" || exit ;;
      *) from=$(scripts/build-upstream.sh "$part" "$arch") && share "$from" "$to" || exit ;;
    esac
  done
done
