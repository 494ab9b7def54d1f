version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [revive]
        text: "exported method .*\\.(Error|String|Close|Read|Write|Unwrap|ServeHTTP) should have comment"
  settings:
    misspell:
      ignore-rules: [cancelled]
    depguard:
      rules:
        imports-point-down:
          files: ["**/pkg/internal/**", "**/pkg/apis/**"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/cmd, desc: commands sit on top}
        cluster-and-controller-sit-on-top:
          files:
            - "**/pkg/internal/**"
            - "!**/pkg/internal/cluster/**"
            - "!**/pkg/internal/controller/**"
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster$, desc: only commands use it}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/controller, desc: only commands use it}
        planner-is-pure:
          files: ["**/pkg/internal/rollout/**", "!$test"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal, desc: the planner knows only the API types}
            - {pkg: k8s.io/client-go, desc: the planner has no client}
            - {pkg: sigs.k8s.io/controller-runtime, desc: the planner has no client}
            - {pkg: os$, desc: the planner does no I/O}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/yurtadm/yurtadm]
