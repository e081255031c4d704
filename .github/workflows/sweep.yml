name: Sweep

on:
  workflow_dispatch:
    inputs:
      arguments:
        description: What follows "unscathed sweep"
        type: string
        required: true
        default: >-
          runner-model-sweep --runner-type h200
          --config-files .github/sweeps/gpu.yaml --runner-config .github/sweeps/runners.yaml
      device:
        description: What the jobs must run on
        type: choice
        options: [cuda, cpu]
        default: cuda
  workflow_call:
    inputs:
      arguments:
        description: What follows "unscathed sweep"
        type: string
        required: true
      device:
        description: What the jobs must run on, cuda or cpu
        type: string
        default: cuda

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  plan:
    name: Plan
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.generate.outputs.matrix }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Install unscathed, without torch
        run: python -m pip install .
      - name: Generate the matrix
        id: generate
        env:
          ARGUMENTS: ${{ inputs.arguments }}
        run: |
          python .github/scripts/generate_matrix.py > plan.json
          echo "matrix=$(cat plan.json)" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: plan
          path: plan.json
          overwrite: true

  run:
    name: ${{ matrix.entry.id }}
    needs: plan
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        entry: ${{ fromJSON(needs.plan.outputs.matrix) }}
    uses: ./.github/workflows/sweep-job.yml
    with:
      entry: ${{ toJSON(matrix.entry) }}
      device: ${{ inputs.device }}

  collect:
    name: Success rate
    needs: [plan, run]
    # Whatever became of the jobs, and even if the run was cancelled.
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Install unscathed, without torch
        run: python -m pip install .
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        # A result that cannot be fetched counts as missing.
        continue-on-error: true
        with:
          pattern: result-*
          path: results
      - name: Collect
        run: |
          mkdir -p results
          unscathed sweep collect --plan plan.json results --summary "$GITHUB_STEP_SUMMARY"
