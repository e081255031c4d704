name: One job of a sweep

on:
  workflow_call:
    inputs:
      entry:
        description: An entry of the matrix, as JSON
        type: string
        required: true
      device:
        description: What it must run on, cuda or cpu
        type: string
        default: cuda

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  e2e:
    name: Run
    runs-on: ${{ fromJSON(inputs.entry).runner }}
    # With an empty image, the job runs on the machine itself.
    container:
      image: ${{ fromJSON(inputs.entry).image }}
      options: ${{ inputs.device == 'cuda' && '--init --shm-size 16g --gpus all' || '--init --shm-size 16g' }}
    timeout-minutes: 150
    permissions:
      contents: read
    env:
      # A self-hosted runner keeps its files, and an old result must not be resumed from.
      OUT: runs/sweep-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        if: fromJSON(inputs.entry).image == ''
        with:
          python-version: "3.11"
      - name: Run the job
        # Short of the job's own limit, which leaves only minutes for the uploads.
        timeout-minutes: 120
        env:
          ENTRY: ${{ inputs.entry }}
          UNSCATHED_SWEEP_DEVICE: ${{ inputs.device }}
        run: ./nox -s e2e -- --entry "$ENTRY" --out "$OUT"
      - name: Report
        if: always()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: result-${{ fromJSON(inputs.entry).id }}
          path: |
            ${{ env.OUT }}/*/result.json
            ${{ env.OUT }}/*/options.json
          overwrite: true
      - name: Keep the evidence
        # GitHub counts a job that runs out of time as cancelled.
        if: failure() || cancelled()
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: evidence-${{ fromJSON(inputs.entry).id }}
          path: ${{ env.OUT }}
          retention-days: 14
          overwrite: true
      - name: Hand the files back, or a job with no container could not clear them
        if: always() && fromJSON(inputs.entry).image != ''
        run: chown --recursive --reference=. .
