#!/usr/bin/env bash
# Writes yurtadm for each platform to dist/release, with packages for Linux and checksums.
#
#   RELEASE_GO=go1.N.N release.sh VERSION OS/ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."

export VERSION=$1 CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false'
shift
[[ $VERSION =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]] || { echo "a version is required, for example: make release VERSION=v0.1.0" >&2 && exit 2; }
# Packages use the commit's date instead of today's, so that builds are reproducible.
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH

out=dist/release stage=dist/package
nfpm=$(scripts/tool.sh nfpm)
rm -rf $out $stage
mkdir -p $out $stage
for shell in bash zsh fish; do go run ./cmd/yurtadm completion $shell >$stage/$shell; done

for platform; do
  os=${platform%/*} arch=${platform#*/}
  program=$out/yurtadm-$os-$arch$(GOOS=$os go env GOEXE)
  GOTOOLCHAIN=$RELEASE_GO GOOS=$os GOARCH=$arch go build -ldflags "-s -w -X $(go list -m)/pkg/internal/version.release=$VERSION" -o "$program" ./cmd/yurtadm
  [[ $os == linux ]] || continue
  cp "$program" $stage/yurtadm
  for format in deb rpm; do ARCH=$arch "$nfpm" package --config scripts/nfpm.yaml --packager $format --target $out; done
done
rm -r $stage
(cd $out && sha256sum yurtadm* >SHA256SUMS)
