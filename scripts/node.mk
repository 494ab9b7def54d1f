.PHONY: test-node

test-node:
	go test -count=1 -tags e2e ./test/node ./pkg/internal/node/portguard ./pkg/internal/node/layerdelta ./pkg/internal/node/nodelease ./pkg/internal/etcd ./pkg/internal/wipe
