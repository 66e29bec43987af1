VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOOS := $(shell go env GOOS)
GOARCH := $(shell go env GOARCH)
GOBUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

# The guest binary is for Linux, whatever the host is.
GUEST := bin/limabean-network$(if $(filter linux,$(GOOS)),,-linux-$(GOARCH))

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
TAGS := vm,soak,bench

.PHONY: build lint

build:
	$(GOBUILD) -o bin/limabean ./cmd/limabean
	GOOS=linux $(GOBUILD) -o $(GUEST) ./cmd/limabean-network

lint: $(LINT)
	GOOS=linux $(LINT) run --allow-serial-runners
	GOOS=linux go vet -tags $(TAGS) ./...
	GOOS=darwin go vet -tags $(TAGS) ./...

$(LINT):
	CGO_ENABLED=0 GOBIN='$(CURDIR)/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@
