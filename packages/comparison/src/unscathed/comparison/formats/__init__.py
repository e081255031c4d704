"""Readers that turn a file or a folder into named tensors and values.

They read headers only, and leave tensors where they lie. None imports torch or runs a file's code.
"""

from unscathed.comparison.formats.concealing import shown
from unscathed.comparison.formats.contents import (
    Contents,
    Digested,
    Unreadable,
    Value,
    label,
    type_text,
)
from unscathed.comparison.formats.manifest import manifest_lines
from unscathed.comparison.formats.sources import reading_files

__all__ = [
    "Contents",
    "Digested",
    "Unreadable",
    "Value",
    "label",
    "manifest_lines",
    "reading_files",
    "shown",
    "type_text",
]
