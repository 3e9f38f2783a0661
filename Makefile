MODULES := $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*'))
GOLANGCI_LINT ?= golangci-lint

.PHONY: test sanity build lint portable bench

# The library's tests. They need only Go and a C compiler, and run as root or not.
test:
	go test -race ./...

# The CSI conformance suite, against the drivers in this repository.
sanity:
	go -C test/sanity test ./...

build:
	set -e; for m in $(MODULES); do CGO_ENABLED=0 go -C $$m build ./...; done

lint:
	set -e; for m in $(MODULES); do (cd $$m && $(GOLANGCI_LINT) run --config $(CURDIR)/.golangci.yml ./...); done

portable:
	GOOS=darwin go vet ./...
	GOOS=windows go vet ./...

bench:
	go test -run '^$$' -bench . ./...
