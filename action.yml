name: unscathed check
description: Crash a training job, let it recover, and prove that it equals a run with no fault

inputs:
  command:
    description: The job's command, with {out} where it takes its checkpoint folder. No shell reads it.
    default: ""
  options:
    description: Options of `unscathed check`, such as --plans 10 or --job job.yaml
    default: ""
  directory:
    description: The folder in which to run it
    default: .
  name:
    description: The name of the evidence's artifact. Each use in one run of a workflow needs its own.
    default: unscathed-check
  extras:
    description: Extras to install with unscathed, such as s3
    default: ""
  python:
    description: The Python, 3.10 or newer, from which to make unscathed's own environment
    default: python3

outputs:
  verdict:
    description: pass, fail or inconclusive, or error if the check gave no verdict
    value: ${{ steps.check.outputs.verdict }}
  folder:
    description: The folder on the runner with the evidence, result.json, junit.xml and report.html
    value: ${{ steps.check.outputs.folder }}

runs:
  using: composite
  steps:
    - name: Install unscathed in an environment of its own
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        PYTHON: ${{ inputs.python }}
      run: |
        unset PYTHONHOME PYTHONPATH
        "$PYTHON" -I -m venv "$RUNNER_TEMP/unscathed-env"
        "$RUNNER_TEMP/unscathed-env/bin/python" -I -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Check
      id: check
      shell: bash
      env:
        UNSCATHED_INPUT_COMMAND: ${{ inputs.command }}
        UNSCATHED_INPUT_OPTIONS: ${{ inputs.options }}
        UNSCATHED_INPUT_DIRECTORY: ${{ inputs.directory }}
        UNSCATHED_INPUT_NAME: ${{ inputs.name }}
      # It fails unless the verdict is a pass. So does the Action, once the uploads are done.
      run: exec "$RUNNER_TEMP/unscathed-env/bin/python" -I -m unscathed.harness.action
    - name: Upload the report
      if: always() && steps.check.outputs.report != ''
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}-report
        path: ${{ steps.check.outputs.report }}
    - name: Upload the evidence
      if: always() && steps.check.outputs.upload != ''
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}
        path: ${{ steps.check.outputs.upload }}
