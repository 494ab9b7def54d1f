.PHONY: bench bench-rollout bench-fleet bench-dashboard bench-edge

# As in: make bench-rollout NODES=500,2000 BENCH_FLAGS='-pod-start 2s'
NODES ?= 500,5000

# PART is init, join or bytes. init/delay measures only init with 100 ms of latency.
bench: root packages images
	$(E2E) -timeout 3h -run '^TestSpeed$$/$(PART)' $(BENCH_FLAGS)

bench-rollout:
	go run ./test/bench/rollout -nodes '$(NODES)' $(BENCH_FLAGS)

POOLS ?= 200,2000

bench-fleet:
	go run ./test/bench/fleet -pools '$(POOLS)' $(BENCH_FLAGS)

bench-dashboard:
	@scripts/install-packages.sh --only chromium
	go test -count=1 -tags e2e -timeout 30m -v -run '^TestDashboardSpeed$$' ./pkg/internal/cluster/managementserver -dashboard-pools 2000 $(BENCH_FLAGS)

# PART is traffic, memory or small.
bench-edge: root packages guest-packages images
	$(E2E) -timeout 3h -run '^TestIdleEdgeNode$$/$(PART)' $(BENCH_FLAGS)
