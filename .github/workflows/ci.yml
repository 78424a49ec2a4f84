name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      # The tests build the latest release from its commit.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0

      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95

      - name: Allow the user namespace in which the tests run without a network
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - uses: Swatinem/rust-cache@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/muster-dev
          key: tools-${{ matrix.os }}-${{ hashFiles('xtask/**/*.rs') }}
          restore-keys: tools-${{ matrix.os }}-

      - run: cargo xtask test

  # Ubuntu as it comes keeps user namespaces from programs that have no AppArmor profile.
  stock-ubuntu:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5

      - name: Install Rust and tmux
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes tmux
      - uses: Swatinem/rust-cache@v2

      - name: Restrict user namespaces, as Ubuntu does by default
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=1

      - name: The fence holds without a namespace
        run: |
          cargo test --locked --test fence -- on_this_system_as_it_is a_shell_task_is_confined the_self_test
          sudo install target/debug/muster /usr/local/bin/muster
          muster run shell --kind task --wait --prompt true | jq --exit-status '.fence.gaps | index("terminals")'

      - name: The profile gives the namespace back
        run: |
          sudo apparmor_parser --replace muster-core/src/fence/linux/muster.apparmor
          muster run shell --kind task --wait --prompt true | jq --exit-status '.fence.gaps | index("terminals") == null'
          muster doctor --self-test
