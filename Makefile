# One set of flags everywhere, so that builds, tests and checks share Go's cache.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

.PHONY: build lint

build:
	go build -ldflags '-s -w' -o bin/yurtadm ./cmd/yurtadm

lint:
	go vet -tags e2e ./...
	"$$(scripts/tool.sh golangci-lint)" run ./...

include $(wildcard scripts/*.mk)
