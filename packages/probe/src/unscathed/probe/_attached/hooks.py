"""Installing the hooks, each once its library has been imported."""

import atexit
import contextlib
import functools
import importlib.machinery
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from unscathed.probe._attached import process, retrying

# Importing these has no effect that belongs to one run, so they may be imported ahead of it.
_PRELOADABLE = {
    *("torch", "torchvision", "torchmetrics", "numpy", "scipy", "sympy", "pandas", "safetensors"),
    *("transformers", "accelerate", "lightning", "pytorch_lightning", "lightning_fabric"),
}
_environment_at_import: dict[str, str] = {}


def attach() -> None:
    sys.meta_path.insert(0, _AfterImport())
    retrying.install()
    os.register_at_fork(after_in_child=process.fork)
    begin()


def begin() -> None:
    """Start to observe this process, if it is one of a job's."""
    if process.begin():
        # Registered first, so it runs after the job's own handlers.
        atexit.register(_end)


def _end() -> None:
    if current := process.current:
        current.end()
        _look_for_secrets(current)
        # Only the first run does not know how many updates the job makes.
        if current.updates and current.config.updates is None:
            _list_imports(current.config.shared)


def _look_for_secrets(current: process.AttachedProcess) -> None:
    """Once more, since a job may print one as it dies before its first step."""
    if "torch" not in _PATCHES and not current.trainer:
        from unscathed.probe._attached.discovery import discover

        # The job is over, so nothing that goes wrong here bears on its verdict.
        with contextlib.suppress(Exception):
            current.privacy.examine(discover().strings)


def _list_imports(folder: str) -> None:
    """For the preloader. It is no part of the record, since an environment may hold secrets."""
    modules = [
        name
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] in _PRELOADABLE
        and "-packages" in str(object.__getattribute__(module, "__dict__").get("__file__"))
    ]
    found = {"python": sys.executable, "modules": modules, "env": _environment_at_import}
    with open(os.path.join(folder, f"imports-{os.getpid()}"), "w") as file:
        json.dump(found, file)


def _patch_torch(torch: Any) -> None:
    from unscathed.probe._attached import torch_hooks

    _environment_at_import.update(os.environ)
    torch_hooks.install()
    save = torch.save

    @functools.wraps(save)
    def announce_and_save(*arguments: Any, **keywords: Any) -> Any:
        if process.current:
            process.current.striker.announce(arguments[1] if arguments[1:] else keywords.get("f"))
        return save(*arguments, **keywords)

    torch.save = torch.serialization.save = announce_and_save


def _patch_compiler(eval_frame: Any) -> None:
    from unscathed.probe._attached import torch_hooks

    torch_hooks.hide_from_compiler(eval_frame)


def _patch_distributed(c10d: Any) -> None:
    """A process may learn its rank only here, and the guard must know it before the resume."""
    join = c10d.init_process_group

    @functools.wraps(join)
    def join_and_tell(*arguments: Any, **keywords: Any) -> Any:
        joined = join(*arguments, **keywords)
        if process.current:
            process.current.tell("rank")
        return joined

    c10d.init_process_group = join_and_tell


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch": _patch_torch,
    "torch._dynamo.eval_frame": _patch_compiler,
    "torch.distributed.distributed_c10d": _patch_distributed,
}


class _AfterImport:
    def find_spec(
        self, name: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in _PATCHES:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == name and name in _PATCHES:
                    _PATCHES.pop(name)(module)

            loader.exec_module = execute_and_patch
        return spec
