name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Hosted Linux runners have nested virtualization, so `--host auto` finds hardware KVM.
  kvm:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    # The tests use Debian's kernels and binaries.
    container:
      image: rust:1-bookworm
      options: --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - name: Build, and fail unless vmprof works on this runner's hardware KVM
        run: |
          make build
          target/release/vmprof doctor --self-test --host kvm
      - run: .ci/run
      - name: Gate one run against another, on hardware
        run: |
          gcc -O2 -g -o gated tests/workloads/gated.c
          for run in old new; do
            target/release/vmprof record --host kvm --guest-user -o "$run.data" -- \
              sh -c 'seq 100 | xargs -I N ./gated >/dev/null'
          done
          target/release/vmprof check --baseline old.data --max-regression 25 new.data

  action:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          run: cargo bench
          working-directory: examples/criterion
          max-regression: 5
