version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - misspell
    - nilnesserr
    - nosprintfhostport
    - reassign
    - wastedassign
    - zerologlint
  settings:
    depguard: # the rules of docs/architecture.md; a pattern that ends in $ matches one package, any other a prefix
      rules:
        model:
          files: ["${base-path}/model/**", "!$test"]
          list-mode: strict
          allow: [$gostd]
        conf:
          files: ["${base-path}/conf/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd, corona/model, corona/internal/duration]
        pure-core:
          files: ["${base-path}/nodes/**", "${base-path}/sessions/**", "${base-path}/clustermanager/scheduler/**", "${base-path}/clustermanager/jobs/**", "${base-path}/clustermanager/applications/**", "${base-path}/clustermanager/state/**", "!$test"]
          deny:
            - { pkg: os, desc: the state machine does no I/O }
            - { pkg: net, desc: the state machine does no I/O }
            - { pkg: syscall, desc: the state machine does no I/O }
            - { pkg: context, desc: the state machine does no I/O }
            - { pkg: crypto/rand, desc: the state machine does no I/O }
            - { pkg: corona/conf/loader, desc: the state machine does no I/O }
        nodes:
          files: ["${base-path}/nodes/**", "!$test"]
          list-mode: strict
          allow: [$gostd, corona/model, corona/conf$]
        sessions:
          files: ["${base-path}/sessions/**", "!$test"]
          list-mode: strict
          allow: [$gostd, corona/model, corona/conf$, corona/nodes]
        below-state:
          files: ["${base-path}/clustermanager/scheduler/**", "${base-path}/clustermanager/jobs/**", "${base-path}/clustermanager/applications/**", "!$test"]
          list-mode: strict
          allow: [$gostd, corona/model, corona/conf$, corona/nodes, corona/sessions, corona/clustermanager/scheduler/, corona/internal/plural]
        clustermanager:
          files: ["${base-path}/clustermanager/**", "${base-path}/notifier/**", "!$test"]
          deny:
            - { pkg: corona/internal/protocol, desc: imports point from the outside to the core }
            - { pkg: corona/internal/server, desc: imports point from the outside to the core }
            - { pkg: corona/web, desc: imports point from the outside to the core }
            - { pkg: corona/client, desc: imports point from the outside to the core }
        protocols:
          files: ["${base-path}/internal/protocol/**", "${base-path}/web/**", "!$test"]
          deny:
            - { pkg: corona/internal/protocol, desc: no protocol imports another or the server }
            - { pkg: corona/internal/server, desc: no protocol imports another or the server }
        generated:
          files: ["$all", "!${base-path}/internal/protocol/**", "!${base-path}/internal/idlconv/**", "!${base-path}/client/**", "!${base-path}/internal/agent/**", "!${base-path}/internal/bench/**", "!${base-path}/internal/testutil/**", "!${base-path}/cmd/**", "!${base-path}/examples/**", "!$test"]
          deny:
            - { pkg: corona/gen-go, desc: only the edges use generated types }
        state:
          files: ["$all", "!${base-path}/clustermanager/*.go", "!${base-path}/clustermanager/query/**", "!${base-path}/clustermanager/state/**", "!$test"]
          deny:
            - { pkg: corona/clustermanager/state, desc: only clustermanager and query import the state }
        transport:
          files: ["${base-path}/internal/httpserver/**", "${base-path}/internal/thriftcodec/**", "${base-path}/clustermanager/forwarding/**", "${base-path}/clustermanager/membership/**", "${base-path}/clustermanager/store/**", "!$test"]
          deny:
            - { pkg: corona/clustermanager$, desc: transport and storage carry opaque bytes }
            - { pkg: corona/internal/protocol, desc: transport and storage carry opaque bytes }
        clients:
          files: ["${base-path}/client/**", "${base-path}/internal/agent/**", "!$test"]
          deny:
            - { pkg: corona/clustermanager, desc: clients use only model and gen-go }
            - { pkg: corona/conf, desc: clients use only model and gen-go }
            - { pkg: corona/nodes, desc: clients use only model and gen-go }
            - { pkg: corona/sessions, desc: clients use only model and gen-go }
            - { pkg: github.com/BurntSushi/toml, desc: clients use only model and gen-go }
    errorlint:
      errorf: false # not wrapping is at times the point
    misspell:
      mode: restricted # comments only: tests misspell keys on purpose
  exclusions:
    generated: lax
    presets:
      - std-error-handling
    paths:
      - ^gen-go/

formatters:
  enable:
    - gofmt
  exclusions:
    paths:
      - ^gen-go/

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
