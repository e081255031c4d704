name: End to end on CPUs

on:
  workflow_call:
    inputs:
      scheduled:
        description: Also run the scheduled_only tests, in every folder
        type: boolean
        default: false

permissions: {}

jobs:
  e2e:
    name: ${{ matrix.backend }}
    runs-on: ubuntu-latest
    timeout-minutes: ${{ inputs.scheduled && 340 || 60 }}
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        backend: [local, ray]
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - run: ./nox -s env
      - name: Allow Chromium its sandbox, and Ray and torchft their private networks
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
      - name: Start Ray
        if: matrix.backend == 'ray'
        run: .nox/env/bin/python tests/support/ray_service.py start "$RUNNER_TEMP/ray" > "$RUNNER_TEMP/address"
      - name: Test
        env:
          BACKEND: ${{ matrix.backend }}
          SCHEDULED: ${{ inputs.scheduled }}
        run: |
          options=()
          if [ "$SCHEDULED" = true ]; then options+=(--scheduled); fi
          if [ "$BACKEND" = ray ]; then options+=(--backend ray --address "$(cat "$RUNNER_TEMP/address")"); fi
          ./nox -s e2e -- "${options[@]}"
      - name: Stop Ray
        if: always() && matrix.backend == 'ray'
        run: .nox/env/bin/python tests/support/ray_service.py stop "$RUNNER_TEMP/ray"
