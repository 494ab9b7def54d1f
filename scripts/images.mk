# Every rule here always runs: Go and the image builder have their own content-based caches.
ARCHES ?= amd64

STAGE = ARCHES='$(ARCHES)' VERSION='$(VERSION)' scripts/stage-parts.sh
BUILD_IMAGE = bin/yurtadm image build $(addprefix --arch=,$(ARCHES)) --build-context parts=dist/parts --output $@

.PHONY: images dist/parts/base.tar dist/edge-v1.36.tar dist/edge-v1.37.tar dist/official-v1.36.tar dist/demo-v1.tar dist/demo-v2.tar dist/shop-v1.tar dist/shop-v2.tar

images: dist/edge-v1.36.tar dist/demo-v1.tar dist/demo-v2.tar

dist/parts/base.tar: packages build
	@$(STAGE) containerd runc cni-plugins-1.9 konnectivity yurthub metrics-server nft yurtadm
	@bin/yurtadm addon manifest --node-local-api --image yurtadm.local/yurt-daemon-controller >dist/parts/daemon-controller.yaml
	@$(BUILD_IMAGE) --locked cluster-images/base $(if $(VERSION),--build-arg VERSION=$(VERSION))

dist/edge-v1.36.tar: dist/parts/base.tar
	@$(STAGE) kubernetes-1.36 etcd-3.6 coredns local-path-provisioner
	@$(BUILD_IMAGE) --locked cluster-images/edge-v1.36

# Not part of `images`, because it takes ten more minutes of compiling.
dist/edge-v1.37.tar: dist/edge-v1.36.tar
	@$(STAGE) kubernetes-1.37 etcd-3.7
	@$(BUILD_IMAGE) --locked cluster-images/edge-v1.37

# Downloads Kubernetes, etcd and CoreDNS instead of compiling them.
OFFICIAL = cluster-images/edge-v1.36 --file cluster-images/edge-v1.36/Kubefile.official
dist/official-v1.36.tar: dist/parts/base.tar
	@$(STAGE) etcd-3.6 local-path-provisioner
	@bin/yurtadm image lock $(addprefix --arch=,$(ARCHES)) --build-context parts=dist/parts $(OFFICIAL)
	@$(BUILD_IMAGE) --locked $(OFFICIAL)

dist/demo-v1.tar: dist/edge-v1.36.tar
	@$(STAGE) hello-1 cni-plugins-1.8
	@$(BUILD_IMAGE) --locked cluster-images/demo --build-arg HELLO=1 --build-arg CNI=1.8 --build-arg CNI_RELEASE=v1.8.0

dist/demo-v2.tar: dist/edge-v1.36.tar
	@$(STAGE) hello-2
	@$(BUILD_IMAGE) --locked cluster-images/demo

dist/shop-v1.tar dist/shop-v2.tar: dist/shop-v%.tar: dist/demo-v%.tar
	@$(BUILD_IMAGE) --locked cluster-images/shop --build-arg VERSION=$*

.PHONY: test-images test-images-full

test-images: images
	go test -count=1 -tags e2e ./test/image -skip '^TestFull'

# Leaves dist with images for both architectures.
test-images-full:
	@scripts/install-packages.sh qemu-user crossbuild-essential-arm64
	$(MAKE) images dist/edge-v1.37.tar ARCHES='amd64 arm64'
	go test -count=1 -tags e2e -timeout 30m -v ./test/image -run '^TestFull'
