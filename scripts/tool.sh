#!/usr/bin/env bash
# Prints the path of a pinned program that tests or checks need, and installs it in the cache first.
#
#   tool.sh NAME
#
# With micromamba it installs conda-forge's build, which saves minutes; otherwise it compiles the
# upstream Go module.
set -euo pipefail

name=$1 conda='' deb=''
case $name in
  busybox) version=debian deb=busybox-static ;;
  controller-gen) version=0.21.0 package=sigs.k8s.io/controller-tools/cmd/controller-gen ;;
  cosign) version=3.0.4 package=github.com/sigstore/cosign/v3/cmd/cosign conda=cosign ;;
  docker-registry) version=debian deb=docker-registry ;;
  golangci-lint) version=2.12.2 package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint conda=golangci-lint ;;
  helm) version=4.2.0 package=helm.sh/helm/v4/cmd/helm conda=kubernetes-helm ;;
  kwok) version=0.8.0 package=sigs.k8s.io/kwok/cmd/kwok ;;
  nfpm) version=2.45.2 package=github.com/goreleaser/nfpm/v2/cmd/nfpm ;;
  *) echo "tool.sh: unknown tool $name" >&2 && exit 2 ;;
esac

dir=${YURTADM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/yurtadm}/tools/$name-$version
mkdir -p "$(dirname "$dir")"
exec 9>"$dir.lock"
flock 9
if [[ ! -x $dir/bin/$name ]]; then
  echo "installing $name $version" >&2
  rm -rf "$dir"
  if [[ -n $deb ]]; then
    # Unpacked, not installed: it could start a service, or replace a package that the machine needs.
    mkdir -p "$dir/bin"
    (cd "$dir" && apt-get -qq -o APT::Sandbox::User=root download "$deb" >&2 && dpkg-deb --extract ./*.deb files)
    mv "$(find "$dir/files" -type f -path "*/bin/$name")" "$dir/bin"
  elif [[ -n $conda ]] && command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$dir" --override-channels --channel conda-forge "$conda=$version" >&2
  else
    CGO_ENABLED=0 GOBIN=$dir/bin go install -trimpath "$package@v$version"
  fi
fi
echo "$dir/bin/$name"
