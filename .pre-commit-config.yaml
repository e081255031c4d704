# For prek: `prek install` once, or `prek run --all-files`. No hook is cloned from a repository.
repos:
  - repo: builtin
    hooks:
      - id: check-added-large-files
      - id: check-merge-conflict
      - id: check-toml
      - id: check-yaml
      - id: detect-private-key
      - id: end-of-file-fixer
      - id: trailing-whitespace
  - repo: local
    hooks:
      - id: detect-secrets
        name: scan for secrets
        language: python
        additional_dependencies: [detect-secrets==1.5.0]
        # Without --no-verify, it sends what it finds to the service that may have issued it.
        entry: detect-secrets-hook --no-verify
        # A model's name, and the known digests in tests/core/test_digest.py.
        args: [--exclude-secrets, "^(HuggingFaceTB/|b40def6b|bed6bc4b)"]
        types: [text]
      - id: ruff-check
        name: ruff check
        language: python
        additional_dependencies: &ruff [ruff==0.17.8]
        entry: ruff check --force-exclude
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        language: python
        additional_dependencies: *ruff
        entry: ruff format --force-exclude
        types_or: [python, pyi]
