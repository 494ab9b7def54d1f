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
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/, desc: only commands use it}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/controller, desc: only commands use it}
        templates-import-nothing:
          files: ["**/templates/*.go"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg, desc: a template gets its values from its caller}
        yurt-node-has-no-templates:
          files: ["**/pkg/cmd/yurt-node/**", "**/pkg/internal/node/**", "**/pkg/internal/nodeconfig/**", "**/pkg/internal/release/**", "!$test"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/templates, desc: every edge node downloads yurt-node}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/addon, desc: it imports the templates}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/clusterfile, desc: it imports the templates}
        state-imports-nothing:
          list-mode: lax
          files: ["**/pkg/internal/cluster/state/**", "**/pkg/internal/cluster/failure/**"]
          allow:
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/failure
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/, desc: docs/architecture.md gives the import directions}
        plan-and-render-import-state:
          list-mode: lax
          files: ["**/pkg/internal/cluster/plan/**", "**/pkg/internal/cluster/render/**"]
          allow:
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/failure
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/state
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/, desc: docs/architecture.md gives the import directions}
        session-imports-state:
          list-mode: lax
          files: ["**/pkg/internal/cluster/session/**", "**/pkg/internal/cluster/retired/**"]
          allow:
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/failure
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/state
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/render
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/, desc: docs/architecture.md gives the import directions}
        status-only-reads:
          list-mode: lax
          files: ["**/pkg/internal/cluster/status/**", "**/pkg/internal/cluster/support/**"]
          allow:
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/failure
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/state
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/render
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/session
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/history
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/retired
            - github.com/yurtadm/yurtadm/pkg/internal/cluster/status
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/, desc: docs/architecture.md gives the import directions}
        only-commands-import-the-top:
          files: ["**/pkg/internal/cluster/*/**"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster$, desc: cluster sits on top}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/dashboard, desc: only commands use it}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/selfjoin, desc: only commands use it}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/support, desc: only commands use it}
        actions-do-not-report:
          files: ["**/pkg/internal/cluster/steps/**", "**/pkg/internal/cluster/pools/**", "**/pkg/internal/cluster/tokens/**", "**/pkg/internal/cluster/selfjoin/**"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/status, desc: only commands use it}
        steps-sit-below-pools:
          files: ["**/pkg/internal/cluster/steps/**"]
          deny:
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/cluster/pools, desc: docs/architecture.md gives the import directions}
        cluster-planner-is-pure:
          files: ["**/pkg/internal/cluster/plan/**", "**/pkg/internal/cluster/state/**", "!$test"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: the planner has no client}
            - {pkg: github.com/yurtadm/yurtadm/pkg/internal/kube, desc: the planner has no client}
            - {pkg: context$, desc: the planner does no I/O}
            - {pkg: os$, desc: the planner does no I/O}
        rollout-planner-is-pure:
          list-mode: lax
          files: ["**/pkg/internal/rollout/**", "!$test"]
          allow:
            - github.com/yurtadm/yurtadm/pkg/internal/lists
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
