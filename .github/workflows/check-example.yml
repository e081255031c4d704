name: The Action

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: action-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: Check a plain loop
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Install what the job needs
        run: python -m pip install --constraint constraints.txt torch
      - uses: ./
        id: unscathed
        with:
          command: python plain_loop.py --out {out}
          directory: examples/check
      - name: Read the outputs
        env:
          VERDICT: ${{ steps.unscathed.outputs.verdict }}
          FOLDER: ${{ steps.unscathed.outputs.folder }}
        run: test "$VERDICT" = pass && test -f "$FOLDER/junit.xml"
