"""Installing the hooks, each once its library has been imported."""

import atexit
import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from unscathed.core.marks import TIMEOUT, link
from unscathed.core.probe_variables import EMULATION_VARIABLE
from unscathed.probe import _after_import
from unscathed.probe._attached import process, retrying
from unscathed.probe._attached.libraries import LIBRARY_FOLDER, PRELOADABLE
from unscathed.probe._attached.repairing import anchors
from unscathed.probe._emulated import install as emulation
from unscathed.probe._emulated import limits

_environment_at_import: dict[str, str] = {}


def attach() -> None:
    if os.environ.get(EMULATION_VARIABLE):
        emulation.install()
        limits.on_refusal.append(_record_limit)
    _after_import.patch(_PATCHES)
    retrying.install()
    os.register_at_fork(after_in_child=process.fork)
    begin(os.getppid())


def begin(parent: int) -> None:
    """Start to observe this process, if it is one of a job's. `parent` has asked for its start."""
    if process.begin(parent) and process.current:
        process.current.before_end = _end
        anchors.watch(process.current)
        # Registered first, so it runs after the job's own handlers.
        atexit.register(_end)


def _end() -> None:
    if current := process.current:
        if os.environ.get(EMULATION_VARIABLE):
            _record_limit(limits.limit_behind(getattr(sys, "last_value", None)))
        current.end()
        _look_for_secrets(current)
        # Only the first run does not know how many updates the job makes.
        if current.updates and current.config.updates is None:
            _list_imports(current.config.shared)


def _record_limit(limit: str | None) -> None:
    if limit and process.current:
        process.current.record("not_emulated", what=limit)


def _look_for_secrets(current: process.AttachedProcess) -> None:
    """Once more, since a job may print one as it dies before its first step."""
    if "torch.nn" in sys.modules and not current.trainer:
        from unscathed.probe._attached.discovery import discover

        # The job is over, so nothing that goes wrong here bears on its verdict.
        with contextlib.suppress(Exception):
            current.privacy.examine(discover().strings)


def _list_imports(folder: str) -> None:
    """For the preloader. It is no part of the record, since an environment may hold secrets."""
    files = {
        name: str(object.__getattribute__(module, "__dict__").get("__file__"))
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] in PRELOADABLE
    }
    modules = [name for name, file in files.items() if LIBRARY_FOLDER.search(file)]
    imports = {"modules": modules, "path": sys.path}
    found = {"python": sys.executable, "imports": imports, "env": _environment_at_import}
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
            if timeout := keywords.get("timeout"):
                link(process.current.config.shared, TIMEOUT, timeout.total_seconds())
        return joined

    c10d.init_process_group = join_and_tell


_PATCHES: dict[str, Callable[[Any], None]] = {
    "torch": _patch_torch,
    "torch._dynamo.eval_frame": _patch_compiler,
    "torch.distributed.distributed_c10d": _patch_distributed,
}
