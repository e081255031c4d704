"""Which code is a library's, and not the job's own."""

import functools
import os
import re

LIBRARY_FOLDER = re.compile(r"-packages/|/megatron/(core|training|legacy)/")
"""Megatron is often run from its checkout."""

PRELOADABLE = {
    *("torch", "torchvision", "torchmetrics", "numpy", "scipy", "sympy", "pandas", "safetensors"),
    *("transformers", "accelerate", "lightning", "pytorch_lightning", "lightning_fabric"),
    *("megatron", "torchtitan", "deepspeed", "datasets", "torchdata", "triton", "tyro"),
}
"""Importing these has no effect that belongs to one run, so they may be imported ahead of it."""


@functools.cache
def is_users_file(path: str) -> bool:
    is_library = LIBRARY_FOLDER.search(path) or path.startswith(
        os.path.dirname(os.__file__) + os.sep
    )
    return not is_library and (path == "<string>" or not path.startswith("<"))
