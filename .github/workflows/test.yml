# This workflow has been checked with actionlint, and has never been run.
name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      # The lab is made of namespaces, and the lock's tests need root.
      - run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          sudo apt-get update
          sudo apt-get install -y debian-archive-keyring
          sudo git config --system --add safe.directory '*'
          sudo env "PATH=$PATH" .ci/run

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - run: brew install tmux
      - run: make build test

  # Real VMs with the default image. GitHub's Apple Silicon runners can't start a VM, so this Mac is an Intel one.
  selftest:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - if: runner.os == 'Linux'
        uses: lima-vm/lima-actions/setup@v1
      - if: runner.os == 'macOS'
        run: brew install lima
      - run: make install PREFIX="$RUNNER_TEMP/limabean"
      - run: '"$RUNNER_TEMP/limabean/bin/limabean" doctor --selftest'
