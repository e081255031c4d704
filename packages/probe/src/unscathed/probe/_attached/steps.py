"""What is recorded of each update: the state that it started from, and the clues before it."""

import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch

from unscathed.probe._attached import snapshots
from unscathed.probe._attached.discovery import Found, discover
from unscathed.probe._attached.life import Life
from unscathed.probe._attached.readings import Readings, local

_INPUTS, _INPUT_DEPTH = 64, 3
_BYTES_DUMPED_FREELY = 32 << 20
_EVERY_PART = ("weights", "buffers", "optimizer", "gradients", "other", "tracked")


class Observer:
    def __init__(self, life: Life) -> None:
        self._life = life
        self._called: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._calls = Counter[str]()
        self._optimizer: Any = None
        self._named = snapshots.Named({}, {}, {})
        self._state, self._clues, self._inputs = Readings(), Readings(), Readings()
        self._started = self._started_in_training = False

    def forward(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if self._life.is_saving:
            # The calls before that save were an evaluation's, with gradients left on.
            self._started = self._started_in_training = False
        # A job may train in evaluation mode, but if it has a call in training mode, that counts.
        if self._started_in_training and not module.training:
            return
        self._called[id(module)] = module
        if not self._started or (module.training and not self._started_in_training):
            self._started_in_training = module.training and _has_parameters(module)
            if not self._started or self._started_in_training:
                self._start()
        with self._life.observing():
            self._calls[kind := type(module).__name__] += 1
            called = f"{kind}, call {self._calls[kind]}" if self._calls[kind] > 1 else kind
            for name, tensor in _tensors_in({**dict(enumerate(arguments)), **keywords}, ""):
                if not tensor.requires_grad and len(self._inputs.values) < _INPUTS:
                    self._inputs.add(f"inputs/argument {name[1:]} of {called}", tensor)

    def before_update(self, optimizer: Any) -> bool:
        with self._life.observing():
            if not self._started and _only_initialises(optimizer):
                return False
            self._optimizer = optimizer
            self._state = Readings(self._dumped_parts())
            self._named = snapshots.name_tensors(self._discover(), optimizer)
            self._read(self._state, self._clues)
        return True

    def inner_update(self, optimizer: Any) -> None:
        """An optimizer that wraps another may keep its state there."""
        if optimizer is not self._optimizer:
            with self._life.observing():
                snapshots.read_optimizer(self._state, self._clues, optimizer, self._names, "inner.")

    def after_update(self) -> None:
        """Gradients are read now, since a closure computes them inside the update."""
        life, state = self._life, self._state
        if not self._started:
            self._start()
        life.move_on()
        with life.observing():
            parameters = self._named.parameters
            for name, parameter in parameters.items():
                if parameter.grad is not None:
                    state.add(f"gradients/{name}", parameter.grad)
            self._take_logged(state)
            shapes = [tuple(parameter.shape) for parameter in parameters.values()]
            smallest = min(parameters.values(), key=torch.numel)
            dump = state.dump()
            life.record(
                "update",
                optimizer=zlib.crc32(repr((type(self._optimizer).__name__, shapes)).encode()),
                trains=id(smallest),
                state=state.values,
                clues={**self._clues.values, **self._inputs.values},
                finite=bool(local(smallest).detach().double().isfinite().all()),
                dump=life.dump(dump) if dump else None,
            )
        life.final_state = self._final_state
        self._state, self._clues, self._inputs = Readings(), Readings(), Readings()
        self._started = self._started_in_training = False
        life.update_made()

    @property
    def _names(self) -> dict[int, str]:
        return {id(parameter): name for name, parameter in self._named.parameters.items()}

    def _start(self) -> None:
        self._started, self._inputs, self._calls = True, Readings(), Counter()
        self._life.step_starts()
        with self._life.observing():
            found = self._discover()
            owner = max(
                found.optimizers.values(),
                key=lambda optimizer: len(snapshots.parameters_of(optimizer)),
                default=None,
            )
            snapshots.read_clues(self._clues, found, snapshots.name_tensors(found, owner))

    def _discover(self) -> Found:
        found = discover()
        self._life.privacy.examine(found.strings)
        known = {id(module) for module in found.modules.values()}
        for module in list(self._called.values()):
            if id(module) not in known:
                found.modules.setdefault(type(module).__name__, module)
        return found

    def _read(self, state: Readings, clues: Readings) -> None:
        for name, tensor in self._named.state.items():
            state.add(name, tensor)
        snapshots.read_optimizer(state, clues, self._optimizer, self._names)
        snapshots.read_tracked(state, self._life.tracked)

    def _take_logged(self, state: Readings) -> None:
        # Counted from the end, since a resumed job has not logged what came before its save.
        seen = Counter[str]()
        for name, text in reversed(self._life.logged):
            seen[name] += 1
            state.values[f"{name}#{seen[name]}" if seen[name] > 1 else name] = text
        self._life.logged.clear()

    def _dumped_parts(self) -> tuple[str, ...]:
        life = self._life
        if life.briefing["dumps_everything"]:
            return _EVERY_PART
        positions = [0, 1] if life.generation else life.briefing["dumps_gradients_at"]
        is_wanted = life.position in positions or life.dumped_bytes < _BYTES_DUMPED_FREELY
        return ("gradients",) if is_wanted and life.briefing["may_round"] else ()

    def _final_state(self) -> dict[str, Any]:
        state = Readings(_EVERY_PART if self._life.briefing["dumps_everything"] else ())
        self._read(state, Readings())
        self._take_logged(state)
        self._optimizer, self._named = None, snapshots.Named({}, {}, {})
        dump = state.dump()
        return {"state": state.values, "dump": self._life.dump(dump) if dump else None}


def _has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _only_initialises(optimizer: Any) -> bool:
    """Distributed checkpointing steps with no rate and no gradient, to create the state."""
    return not any(group.get("lr") for group in optimizer.param_groups) and not any(
        parameter.grad is not None and local(parameter.grad).any()
        for parameter in snapshots.parameters_of(optimizer)
    )


def _tensors_in(thing: Any, name: str, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(thing, torch.Tensor):
        yield name, thing
    elif isinstance(thing, dict | list | tuple) and depth < _INPUT_DEPTH and len(thing) <= _INPUTS:
        for key, item in thing.items() if isinstance(thing, dict) else enumerate(thing):
            yield from _tensors_in(item, f"{name}.{key}", depth + 1)
