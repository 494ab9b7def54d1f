.PHONY: test-kwok test-kwok-full

test-kwok:
	@scripts/install-packages.sh --only chromium
	go test -count=1 -tags e2e -timeout 60m ./test/kwok
	go test -count=1 -tags e2e -timeout 60m ./pkg/cmd/yurtadm ./pkg/internal/cluster ./pkg/internal/cluster/managementserver ./pkg/internal/cluster/pools ./pkg/internal/cluster/steps/objects

SEED ?= 1

# Ten minutes of random changes, then a thousand nodes that join at once.
test-kwok-full:
	go test -count=1 -tags e2e -timeout 60m ./test/kwok -v -run AtRandom -chaos 10m -seed $(SEED)
	go test -count=1 -tags e2e -timeout 60m ./test/kwok -v -run NodesThatJoinAtOnce -flood 1000 -seed $(SEED)
