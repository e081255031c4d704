"""Readers that turn a file or a folder into named tensors and values.

They read headers only, and leave tensors where they lie. None imports torch or runs a file's code.
"""

from unscathed.comparison.formats.sources import reading_files

__all__ = ["reading_files"]
