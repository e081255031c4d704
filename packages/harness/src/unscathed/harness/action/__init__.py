"""The GitHub Action of action.yml, which runs `python -m unscathed.harness.action`."""
