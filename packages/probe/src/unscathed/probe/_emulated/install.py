"""Setting up the emulation of each library, once the job has imported it."""

import importlib
from collections.abc import Callable
from types import ModuleType

from unscathed.probe import _after_import


def install() -> None:
    _after_import.patch(
        {
            "torch": _emulate_torch,
            "torch._dynamo": _in_compilers("run_eagerly"),
            "torch.nn.attention.flex_attention": _in_compilers("attend_densely"),
            "torch.utils.cpp_extension": _in_compilers("provide_nvcc"),
            "triton.runtime.jit": _in_compilers("refuse_triton"),
        }
    )


def _emulate_torch(torch: ModuleType) -> None:
    for name in ("runtime", "generators", "tensors", "autocast", "collectives", "modes"):
        _load(name).install()


def _in_compilers(function: str) -> Callable[[ModuleType], None]:
    return lambda module: getattr(_load("compilers"), function)(module)


def _load(name: str) -> ModuleType:
    """Only when it is needed, since it imports torch."""
    return importlib.import_module(f"{__package__}.{name}")
