"""The job's `sitecustomize`. It is copied to a folder that comes first on the job's PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType


def _run_the_job_s_own() -> None:
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [p for p in sys.path if p != here])
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _attach() -> None:
    # Not through its package, which takes longer to import than a small job takes to train.
    path = os.path.join(os.path.dirname(__file__), "unscathed/probe/_attached/handover.py")
    loader, handover = (
        importlib.machinery.SourceFileLoader("handover", path),
        ModuleType("handover"),
    )
    loader.exec_module(handover)
    handover.hand_over()
    from unscathed.probe._attached.hooks import attach

    attach()


if __name__ == "sitecustomize":
    try:
        # An older Python goes unobserved, which the check then reports.
        if sys.version_info[:2] >= (3, 10):  # noqa: UP036
            _attach()
    finally:
        _run_the_job_s_own()
