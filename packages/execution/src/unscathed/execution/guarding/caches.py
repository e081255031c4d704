"""The caches of Python, torch and their libraries, which runs share as they would anywhere."""

import contextlib
import getpass
import os
from collections.abc import Mapping

_VARIABLES = (
    *("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_MODULES_CACHE", "HF_XET_CACHE", "CUDA_CACHE_PATH"),
    *("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "UV_CACHE_DIR"),
)
_IN_THE_USERS_CACHE = ("torch_extensions", "torch/kernels", "matplotlib", "pip", "uv")
_OF_HUGGING_FACE = ("hub", "datasets", "modules", "xet")


def cache_folders(env: Mapping[str, str]) -> list[str]:
    """Where they are for a job with these variables."""
    home = env.get("HOME") or os.path.expanduser("~")
    cache = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    hugging_face = env.get("HF_HOME") or f"{cache}/huggingface"
    torch_home = env.get("TORCH_HOME") or f"{cache}/torch"
    folders = [
        *(env[name] for name in _VARIABLES if env.get(name)),
        *(f"{cache}/{name}" for name in _IN_THE_USERS_CACHE),
        *(f"{hugging_face}/{name}" for name in _OF_HUGGING_FACE),
        *(f"{torch_home}/hub", f"{home}/.triton", f"{home}/.nv"),
    ]
    # A container's user may have no name.
    with contextlib.suppress(KeyError, OSError):
        folders.append(f"{env.get('TMPDIR') or '/tmp'}/torchinductor_{getpass.getuser()}")
    return [os.path.realpath(folder) for folder in folders]


def is_bytecode(path: str) -> bool:
    folder, name = os.path.split(path)
    return name == "__pycache__" or (folder.endswith("/__pycache__") and ".pyc" in name)
