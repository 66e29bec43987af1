version: "2"
run:
  timeout: 20m
  build-tags: [vm, soak, bench, agents]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    # The import table of docs/dev/architecture.md. Each rule denies the whole module and then allows parts of
    # it. A name that ends in $ is one package; any other includes the packages below it.
    depguard:
      rules:
        policy:
          list-mode: lax
          files: ["${base-path}/policy/*.go"]
          deny: &module
            - pkg: github.com/limabean/limabean
              desc: see the import table in docs/dev/architecture.md
          allow:
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
        setup:
          list-mode: lax
          files: ["${base-path}/policy/setup/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/learn/api
            - github.com/limabean/limabean/policy
        resolver:
          list-mode: lax
          files: ["${base-path}/resolver/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
            - github.com/limabean/limabean/resolver
        learn:
          list-mode: lax
          files: ["${base-path}/learn/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/learn
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
            - github.com/limabean/limabean/policy/setup
        nftables:
          list-mode: lax
          files: ["${base-path}/firewall/*.go"]
          deny: *module
          allow:
            - github.com/limabean/limabean/firewall$
            - github.com/limabean/limabean/firewall/internal/
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
        enforcers-shared:
          list-mode: lax
          files: ["${base-path}/firewall/internal/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/firewall/internal/
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
        gateway-control:
          list-mode: lax
          files: ["${base-path}/firewall/gateway/control/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/firewall/gateway/control
            - github.com/limabean/limabean/learn/api
            - github.com/limabean/limabean/policy
        gateway:
          list-mode: lax
          files: ["${base-path}/firewall/gateway/**", "!${base-path}/firewall/gateway/control/**"]
          deny:
            - pkg: github.com/limabean/limabean
              desc: see the import table in docs/dev/architecture.md
            - pkg: github.com/limabean/limabean/firewall/internal/nft
              desc: the gateway runs on macOS too
          allow:
            - github.com/limabean/limabean/firewall/gateway
            - github.com/limabean/limabean/firewall/internal/
            - github.com/limabean/limabean/policy$
            - github.com/limabean/limabean/policy/regular
        service:
          list-mode: lax
          files: ["${base-path}/cmd/internal/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/cmd/internal/
            - github.com/limabean/limabean/learn
            - github.com/limabean/limabean/policy
            - github.com/limabean/limabean/resolver
        guest-program:
          list-mode: lax
          files: ["${base-path}/cmd/limabean-network/**"]
          deny:
            - pkg: github.com/limabean/limabean/firewall/gateway
              desc: the gateway runs on the host
            - pkg: github.com/limabean/limabean/hostctl
              desc: what host and guest share is in learn/api and policy/setup
        gateway-program:
          list-mode: lax
          files: ["${base-path}/cmd/limabean-gateway/**"]
          deny:
            - pkg: github.com/google/nftables
              desc: the gateway runs on macOS too
            - pkg: github.com/limabean/limabean/firewall$
              desc: the gateway runs on macOS too
            - pkg: github.com/limabean/limabean/hostctl
              desc: what the CLI and the gateway share is in firewall/gateway/control
        hostctl:
          list-mode: lax
          files: ["${base-path}/hostctl/**", "${base-path}/cmd/limabean/**"]
          deny: *module
          allow:
            - github.com/limabean/limabean/firewall/gateway/control
            - github.com/limabean/limabean/hostctl
            - github.com/limabean/limabean/learn
            - github.com/limabean/limabean/policy
        hostctl-core:
          list-mode: lax
          files: ["${base-path}/hostctl/{ui,spec,store,lima,vm,network,project,cli,internal}/**", "!$test"]
          deny:
            - pkg: github.com/limabean/limabean/hostctl/agent
              desc: the core imports no leaf
            - pkg: github.com/limabean/limabean/hostctl/run
              desc: the core imports no leaf
            - pkg: github.com/limabean/limabean/hostctl/mcp
              desc: the core imports no leaf
            - pkg: github.com/limabean/limabean/hostctl/watch
              desc: the core imports no leaf
            - pkg: github.com/limabean/limabean/hostctl/doctor
              desc: the core imports no leaf
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
