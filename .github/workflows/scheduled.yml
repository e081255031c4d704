name: Scheduled

on:
  schedule:
    - cron: 23 2 * * *
  workflow_dispatch:

permissions: {}

concurrency:
  group: scheduled

jobs:
  e2e:
    name: End to end, with the long tests
    permissions:
      contents: read
    uses: ./.github/workflows/cpu-e2e.yml
    with:
      scheduled: true

  fuzz:
    name: Fuzz with a new seed, and test NEON
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - run: ./nox -s fuzz -- --rounds 20000 --seed "$GITHUB_RUN_NUMBER"
      - if: ${{ !cancelled() }}
        run: |
          sudo apt-get update && sudo apt-get install --yes g++-aarch64-linux-gnu qemu-user
          ./nox -s neon

  sweep:
    name: Sweep on GPUs
    # A job for a runner that does not exist would wait for a day.
    if: vars.HAS_GPU_RUNNERS == 'true'
    permissions:
      contents: read
    uses: ./.github/workflows/sweep.yml
    with:
      arguments: >-
        full-sweep --scheduled
        --config-files .github/sweeps/gpu.yaml --runner-config .github/sweeps/runners.yaml
