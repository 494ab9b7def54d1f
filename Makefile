# One set of flags everywhere, so that builds, tests and checks share Go's cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

.DEFAULT_GOAL := build
# Two labs, or a lab beside a build, starve each other on a small machine.
.NOTPARALLEL:
include $(wildcard scripts/*.mk)

.PHONY: build packages root demo demo-shell demo-down test test-unit test-e2e test-full released lint

build:
	go build -ldflags '-s -w $(if $(VERSION),-X github.com/yurtadm/yurtadm/pkg/internal/version.release=$(VERSION))' -o bin/yurtadm ./cmd/yurtadm

packages:
	@scripts/install-packages.sh

root:
	@scripts/prepare-lab.sh

demo: root packages dist/shop-v1.tar dist/shop-v2.tar lab
	@$(IN_LAB_SCOPE) scripts/demo.sh

demo-shell: root lab
	@scripts/demo.sh shell

demo-down: root lab
	@scripts/demo.sh down

test: root packages test-unit test-images test-kwok test-lab test-node test-e2e test-guest

test-unit: packages
	sshd=$$(scripts/fetch-sshd.sh) && YURTADM_TEST_SSH_PACKAGES=$$sshd go test ./...

E2E = $(IN_LAB_SCOPE) go test -count=1 -tags e2e -v ./test/e2e

test-e2e: root packages images
	$(E2E) -timeout 35m -run '^TestSharedCluster$$'

# CASE is one of the names in test/e2e/full_test.go.
test-full: root packages images $(if $(filter-out edge-v1.37 upgrade-restore faults-%,$(CASE)),,dist/edge-v1.37.tar) \
		$(if $(filter-out from-release,$(CASE)),,released)
	$(E2E) -timeout 6h -run '^TestFull$$/$(if $(CASE),^$(CASE)$$)'

released: packages
	@scripts/build-release.sh >/dev/null

lint:
	@scripts/install-packages.sh --only shellcheck
	scripts/lint-shell.sh
	go vet -tags e2e ./...
	"$$(scripts/tool.sh golangci-lint)" run ./...
