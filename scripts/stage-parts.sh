#!/usr/bin/env bash
# Puts compiled programs in dist/parts/ARCH/PART, the build context that the Kubefiles in cluster-images copy from.
#
#   [ARCHES="amd64 arm64"] [VERSION=v1.2.3] [RELEASE_GO=go1.N.N] stage-parts.sh PART...
#
# A PART is a directory in cluster-images/upstream, nft, yurtadm (our own programs) or hello-VERSION.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
# The compiler spends much of a cold build collecting garbage.
export GOGC=300

# compile DIR LINKER_FLAGS PACKAGE...: Go does not rebuild a program that is up to date.
compile() {
  GOTOOLCHAIN=${RELEASE_GO:-${GOTOOLCHAIN:-}} GOOS=linux GOARCH=$arch go build -ldflags "-s -w $2" -o "$1/" "${@:3}"
}

# upstream PART DIR: builds another project's programs, such as runc, and copies them to DIR.
upstream() (
  if [[ $1 == runc && $arch != "$(go env GOHOSTARCH)" ]]; then
    # runc is the one part with C in it.
    case $arch in amd64) triple=x86_64-linux-gnu ;; *) triple=aarch64-linux-gnu ;; esac
    command -v $triple-gcc >/dev/null || { echo "runc for $arch: run apt-get install crossbuild-essential-$arch" >&2 && exit 1; }
    sysroot=$(scripts/fetch-debian.sh "$arch" libseccomp-dev)
    export CC=$triple-gcc PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$triple/pkgconfig
  fi
  from=$(scripts/build-upstream.sh "$1" "$arch")
  rm -rf "$2"
  # Hard links use no space, but do not work across file systems.
  cp -al "$from" "$2" 2>/dev/null || { rm -rf "$2" && cp -a "$from" "$2"; }
)

for arch in ${ARCHES:-amd64}; do
  mkdir -p "dist/parts/$arch"
  for part in "$@"; do
    to=dist/parts/$arch/$part
    case $part in
      yurtadm)
        compile "$to" "${VERSION:+-X $(go list -m)/pkg/internal/version.release=$VERSION}" \
          ./cmd/yurt-node ./cmd/yurt-maintenance ./cmd/yurt-daemon-controller ./cluster-images/programs/volume-helper
        compile "$to" "-E main.pause" ./cluster-images/programs/pause
        ;;
      hello-*) compile "$to" "-X main.version=${part#hello-}" ./cluster-images/programs/hello ;;
      nft) scripts/pack-nft.sh "$arch" "$to" ;;
      *) upstream "$part" "$to" ;;
    esac
  done
done
