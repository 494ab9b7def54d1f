.PHONY: generate

generate:
	scripts/generate.sh
