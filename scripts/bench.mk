.PHONY: bench-rollout

# As in: make bench-rollout NODES=500,2000 BENCH_FLAGS='-pod-start 2s'
NODES ?= 500,5000

bench-rollout:
	go run ./test/bench/rollout -nodes '$(NODES)' $(BENCH_FLAGS)
