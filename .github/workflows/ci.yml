name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # kube's go.mod names an earlier commit
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache: false # the checks run as root, whose caches are elsewhere
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run every check, as root for real mounts
        run: sudo env "PATH=$PATH" .ci/run
