version: "2"

run:
  timeout: 30m # CI runs it at the lowest priority
  allow-parallel-runners: true # or a run in another checkout would fail this one
  build-tags: [outside, lab, engines, kubelet]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errname
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      ignore-rules: [exportfs] # a command
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          # VolumePlugin and VolumeHost are kubelet's names, kept on purpose.
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB,*testing.B"
        - name: error-return
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: unreachable-code
        - name: var-naming

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/volkit/volkit]
