"""What an injector is, and the register of them."""

import contextlib
import resource
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from unscathed.core.faults.fault import Fault


class Injector:
    """Makes a kind of fault happen inside its victim's process. Most need only `strike`.

    A process makes one of each class that its plan needs. The other methods tell it what the job is
    doing, both before and after the strike, so that a fault can last.
    """

    def __init__(self, report: Callable[[Fault, str], None]) -> None:
        self.report = report
        """Records what a fault has done, for a kind whose evidence is a report."""

    def strike(self, fault: Fault) -> None:
        """The fault's moment has come, and it is already recorded as fired."""
        raise NotImplementedError

    def before_point(self) -> None:
        """The job has reached a point, and the probe has yet to do its own work there."""

    def after_point(self, point: str, step: int) -> None:
        """The job is about to go on from a point."""

    def see_weights(self, weights: Mapping[str, Any]) -> None:
        """The job has recorded these live tensors as its weights."""

    def change_output(self, output: Any) -> Any:
        """The model of an unmodified job has returned this. The job gets what this returns."""
        return output

    def during_save(self) -> contextlib.AbstractContextManager[None]:
        """Wraps each save."""
        return contextlib.nullcontext()


INJECTORS: dict[str, type[Injector]] = {}
_Class = TypeVar("_Class", bound=type[Injector])


def injects(*kinds: str) -> Callable[[_Class], _Class]:
    """Registers a class as the injector of these kinds."""

    def register(injector: _Class) -> _Class:
        INJECTORS.update(dict.fromkeys(kinds, injector))
        return injector

    return register


def forbid_core_file() -> None:
    """Call before a crash. A training process's core file is large, and would tell nothing."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
