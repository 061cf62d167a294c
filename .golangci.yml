version: "2"
run:
  build-tags: [guests]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gosec, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    gosec:
      excludes:
        - G104 # errcheck's job.
        - G115 # Conversions are bounded by the API's own limits.
        - G304 # Programs read the files that their users name.
        - G703 # The same, for a name that comes from the command line.
        - G404 # Jitter and load spreading need no secure randomness.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: strict
    rules:
      - path: (_test\.go|^test/)
        linters: [gosec]
        text: "G(101|204|70[0-9])" # Tests hold made-up passwords, and run the programs that they built.
      - path: ^internal/sim/
        linters: [gosec]
        text: G705 # Simulators answer SDKs, and no browser.
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/cluster-api-lathe/lathe]
