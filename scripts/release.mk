.PHONY: release release-programs

PLATFORMS ?= $(foreach os,linux darwin windows,$(os)/amd64 $(os)/arm64)

# The Go version that compiles our own programs for a release. govulncheck must find nothing in its standard library.
release release-programs: export RELEASE_GO ?= go1.27.3

# As in: make release VERSION=v0.1.0
release: release-programs
	@scripts/install-packages.sh crossbuild-essential-arm64
	$(MAKE) dist/edge-v1.37.tar ARCHES='amd64 arm64'
	cp dist/edge-v1.36.tar dist/edge-v1.37.tar dist/release/
	cd dist/release && sha256sum edge-*.tar >>SHA256SUMS

release-programs:
	@scripts/release.sh '$(VERSION)' $(PLATFORMS)
