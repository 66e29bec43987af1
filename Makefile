VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOOS := $(shell go env GOOS)
GOARCH := $(shell go env GOARCH)
GOBUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

# The guest binary is for Linux, whatever the host is.
GUEST := bin/limabean-network$(if $(filter linux,$(GOOS)),,-linux-$(GOARCH))

LINT_VERSION := v2.15.0
LINT := bin/golangci-lint-$(LINT_VERSION)
TAGS := vm,soak,bench,agents

.PHONY: build lint

build:
	$(GOBUILD) -o bin/ ./cmd/limabean ./cmd/limabean-gateway
	GOOS=linux $(GOBUILD) -o $(GUEST) ./cmd/limabean-network

lint: $(LINT)
	GOOS=linux $(LINT) run --allow-serial-runners
	GOOS=linux go vet -tags $(TAGS) ./...
	GOOS=darwin go vet -tags $(TAGS) ./...

$(LINT):
	CGO_ENABLED=0 GOBIN='$(CURDIR)/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv bin/golangci-lint $@

# Lab tests build the programs that they run, which Go's test cache can't see.
# They spend most of their time waiting, so more of them run than there are cores.
GOTEST = go test -race -count=1 -parallel 6 -timeout 30m
FLOODS = go test -count=1 -p 1 ./test/e2e ./test/gateway -run ^TestUnderFlood
# This test starts thousands of processes, which the race detector makes several times slower.
KILLS = TestAChangeHappensWholeOrNotAtAll

.PHONY: demo test soak

demo:
	@test/clients.sh nsenter ip nft curl git
	@go run ./test/demo

test:
ifeq ($(GOOS),linux)
	@test/clients.sh
	@test/sudo-rs.sh
	$(GOTEST) -skip '^TestUnderFlood|$(KILLS)' ./...
	go test -count=1 ./hostctl -run $(KILLS)
	$(FLOODS)
else
	$(GOTEST) ./...
	@test/left-out.sh
endif

soak:
	@test/clients.sh
	$(FLOODS) -timeout 20m -v -soak
	$(GOTEST) ./test/e2e -run 'InBulk|ManyPolicyChanges|KilledAtAnyMoment|Model' -v -soak

PREFIX ?= /usr/local
DIST ?= dist
# Where the Homebrew formula looks for the archives.
DIST_URL ?= https://github.com/limabean/limabean/releases/download/$(VERSION)
PLATFORMS ?= darwin-arm64 darwin-amd64 linux-arm64 linux-amd64
ROOT_OWNED := $(if $(filter darwin,$(GOOS)),--uid 0 --gid 0,--owner=0 --group=0)

# $(call tree,DIR,OS,ARCH) builds an installation in DIR. The CLI finds the gateway
# and the guest binary by their places in this tree.
tree = (umask 022 && \
	GOOS=$(2) GOARCH=$(3) $(GOBUILD) -o $(1)/bin/ ./cmd/limabean ./cmd/limabean-gateway && \
	GOOS=linux GOARCH=$(3) $(GOBUILD) -o $(1)/libexec/limabean/limabean-network-linux-$(3) ./cmd/limabean-network)

.PHONY: install dist

# Not every shell expands the ~ in PREFIX=~/.local.
install: export ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
install:
	@$(call tree,"$$ROOT",$(GOOS),$(GOARCH))
	@echo "installed $$ROOT/bin/limabean"

dist: export OUT = $(DIST)
dist: export URL = $(DIST_URL)
dist:
	@set -e; umask 022; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; \
	mkdir -p "$$OUT"; rm -f "$$OUT"/limabean-*.tar.gz "$$OUT/SHA256SUMS" "$$OUT/limabean.rb"; \
	$(GOBUILD) -o "$$stage/" ./cmd/limabean; mkdir "$$stage/completions"; \
	for shell in bash zsh fish; do "$$stage/limabean" completion $$shell > "$$stage/completions/limabean.$$shell"; done; \
	for platform in $(PLATFORMS); do \
		name=limabean-$(VERSION)-$$platform; \
		$(call tree,"$$stage/$$name",$${platform%-*},$${platform#*-}); \
		cp -R README.md docs "$$stage/completions" "$$stage/$$name"; \
		COPYFILE_DISABLE=1 tar -C "$$stage" $(ROOT_OWNED) --numeric-owner -czf "$$OUT/$$name.tar.gz" "$$name"; \
		echo "$$OUT/$$name.tar.gz"; \
	done; \
	(cd "$$OUT"; $(if $(filter darwin,$(GOOS)),shasum -a 256,sha256sum) limabean-*.tar.gz > SHA256SUMS); \
	cmd/limabean/formula.sh '$(VERSION)' "$$URL" < "$$OUT/SHA256SUMS" > "$$OUT/limabean.rb"; \
	echo "$$OUT/limabean.rb"

.PHONY: test-vm

# Real Lima VMs; see docs/dev/testing.md. RUN picks tests, as go test -run does, and ARCH=arm64 the other guest.
test-vm:
	go test -C test/vm -tags vm -count=1 -v -parallel 2 -timeout 2h -run '$(RUN)' -arch $(or $(ARCH),amd64) $(ARGS)

.PHONY: test-agents

# Claude Code and Codex, each with a secret, and the clients that Debian lacks, against stand-ins in the lab.
# AGENTS picks their versions. It needs cargo 1.68 or later, and uv, or micromamba to install that.
AGENTS ?= @anthropic-ai/claude-code@latest @openai/codex@latest pnpm@latest
test-agents: export PATH := $(CURDIR)/bin/agents/node_modules/.bin:$(CURDIR)/bin/agents/uv/bin:$(PATH)
test-agents:
	@test/clients.sh nsenter ip git curl node npm cargo
	npm install --prefix bin/agents --no-audit --no-fund $(AGENTS)
	command -v uv || micromamba create -qy -p '$(CURDIR)/bin/agents/uv' -c conda-forge uv
	go test ./test/gateway -tags agents -count=1 -v -run ^TestAgent
	go test ./test/run -tags agents -count=1 -v -run ^TestAgent -agents '$(CURDIR)/bin/agents/node_modules/.bin'

.PHONY: bench

# ROW picks benchmarks by name, as in ROW='Cached|Blocked'. See docs/dev/performance.md.
ROUNDS ?= 5
bench:
	@test/clients.sh nsenter ip nft dnsmasq dnsperf haproxy curl
	cd test/bench && go test -tags bench -count=1 -timeout 30m -run '^Test($(or $(ROW),.*))$$' -rounds $(ROUNDS)

.PHONY: run

# One command under an allowlist, with no VM; see docs/reference/run.md. A shell reads ARGS, and make doesn't.
run: build
	@bin/limabean run $(value ARGS)
