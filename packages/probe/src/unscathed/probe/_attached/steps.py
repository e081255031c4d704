"""What is recorded of each update: the state that it started from, and the clues before it."""

import contextlib
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from unscathed.probe._attached import snapshots
from unscathed.probe._attached.discovery import Found, discover
from unscathed.probe._attached.process import AttachedProcess
from unscathed.probe._attached.progress import Progress
from unscathed.probe._attached.readings import Readings, choose_digest, local, out_of_sight
from unscathed.probe._attached.repairing import anchors
from unscathed.probe._attached.resizing import steadying
from unscathed.probe._attached.resizing.shards import Shards
from unscathed.probe._attached.resizing.step_facts import StepFacts
from unscathed.probe._attached.schedules import future_factors

_INPUTS, _INPUT_DEPTH, _BATCHES = 64, 3, 256
_EVERY_PART = ("weights", "buffers", "optimizer", "gradients", "other", "tracked")


class Observer:
    def __init__(self, process: AttachedProcess) -> None:
        self._process = process
        self._called: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._calls = Counter[str]()
        self._optimizer: Any = None
        self._schedulers: dict[str, Any] = {}
        self._named = snapshots.Named.empty()
        self._state, self._clues, self._inputs = Readings(), Readings(), Readings()
        self._started = self._started_in_training = False
        # The first input of each call in training since the last update, across any save.
        self._batches: deque[str] = deque(maxlen=_BATCHES)
        self._began_with_gradients = False
        self._progress = Progress(process)
        self._observes = True
        self._last_clues: dict[str, str] = {}
        # What the step's backward passes began from.
        self._losses: list[torch.Tensor] = []
        self.facts = StepFacts() if process.may_resize else None
        if process.config.is_steadied:
            steadying.install()

    def forward(self, module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if self._process.tell("forward") or self._process.striker.take_raised():
            # It has saved or loaded since its last call, or caught our error. So the calls before
            # were an evaluation's, a warm-up's or a failed try's, and no part of this step.
            self._started = self._started_in_training = False
        if not self._observes:
            if not self._started:
                self._started = True
                self._process.step_starts()
            return
        # A job may train in evaluation mode, but if it has a call in training mode, that counts.
        if self._started_in_training and not module.training:
            return
        self._called[id(module)] = module
        choose_digest(module.parameters())
        if not self._started or (module.training and not self._started_in_training):
            self._started_in_training = module.training and _has_parameters(module)
            if not self._started or self._started_in_training:
                self._start()
        with _observing(self._process):
            self._calls[kind := type(module).__name__] += 1
            called = f"{kind}, call {self._calls[kind]}" if self._calls[kind] > 1 else kind
            inputs = Readings()
            room = max(_INPUTS - len(self._inputs.values), 1)
            tensors = list(_tensors_in({**dict(enumerate(arguments)), **keywords}, ""))
            for name, tensor in tensors:
                if not tensor.requires_grad and len(inputs.values) < room:
                    inputs.add(f"inputs/argument {name[1:]} of {called}", tensor)
            if len(self._inputs.values) < _INPUTS:
                self._inputs.values |= inputs.values
            if module.training and _has_parameters(module):
                self._batches.extend(text[-16:] for text in list(inputs.values.values())[:1])
            if self.facts:
                data = (tensor for _, tensor in tensors if not tensor.requires_grad)
                self.facts.forward_starts(module, next(data, None))

    def forward_ends(self) -> None:
        if self.facts:
            with _observing(self._process):
                self.facts.forward_ends()

    def backward_starts(self, roots: Sequence[Any]) -> None:
        if self._observes:
            with _observing(self._process):
                tensors = (local(root) for root in roots if isinstance(root, torch.Tensor))
                self._losses += [tensor.detach() for tensor in tensors if tensor.numel() == 1]

    def before_update(self, optimizer: Any, has_closure: bool) -> bool:
        with _observing(self._process):
            if (not has_closure and _only_initialises(optimizer)) or _is_skipped(optimizer):
                return False
            if self._observes:
                self._optimizer = optimizer
                choose_digest(snapshots.parameters_of(optimizer))
                self._named = snapshots.name_tensors(self._discover(), optimizer)
                self._state = self._new_state()
                self._read(self._state, self._clues)
        self._process.striker.reach("before_commit")
        return True

    def lose_sight(self, why: str) -> None:
        """This makes the check inconclusive."""
        self._process.record("error", message=why)

    def inner_update(self, optimizer: Any) -> None:
        """An optimizer that wraps another may keep its state there."""
        if self._observes and optimizer is not self._optimizer:
            with _observing(self._process):
                snapshots.read_optimizer(self._state, self._clues, optimizer, self._named, "inner.")

    def after_update(self) -> None:
        process = self._process
        if not self._started and self._observes:
            self._start()
        process.tell("step")
        if self._observes:
            with _observing(process):
                self._record_update()
        else:
            process.record("unobserved")
        process.final_state = self._final_state
        self._state, self._clues, self._inputs = Readings(), Readings(), Readings()
        self._started = self._started_in_training = False
        for of_the_step in (self._batches, self._losses, process.logged):
            of_the_step.clear()
        self.facts = self.facts and StepFacts()
        self._progress.update_recorded()
        process.update_made()
        anchors.update_made(process)
        self._progress.end_if_due()
        self._observes = self._progress.observes

    def _record_update(self) -> None:
        """Gradients are read now, since a closure computes them inside the update."""
        process, state = self._process, self._state
        for name, gradient in self._named.gradients():
            state.add(name, gradient)
        self._take_logged(state)
        made = [p for p, _ in self._named.updated if not torch.nn.parameter.is_lazy(p)]
        # Sorted, since a job may take its parameters from a set.
        shapes = sorted(tuple(parameter.shape) for parameter in made)
        smallest = min(made, key=torch.numel)
        dump = state.dump()
        process.record(
            "update",
            optimizer=zlib.crc32(repr((type(self._optimizer).__name__, shapes)).encode()),
            trains=id(smallest),
            **self._changed_clues({**self._clues.values, **self._inputs.values}),
            batches=list(self._batches),
            began_with_gradients=self._began_with_gradients,
            world=process.world,
            finite=bool(local(smallest).detach().double().isfinite().all()),
            loss=repr(sum(float(loss.real) for loss in self._losses)) if self._losses else None,
            dump=process.dump(dump) if dump else None,
            **self._progress.fields_of(state.values),
            **self._for_resizing(state),
        )

    def _changed_clues(self, clues: dict[str, str]) -> dict[str, object]:
        before, self._last_clues = self._last_clues, clues
        if list(before) != list(clues):
            return {"clues": clues}
        return {"kept_clues": True, "clues": {k: x for k, x in clues.items() if before[k] != x}}

    def _start(self) -> None:
        self._started, self._inputs, self._calls = True, Readings(), Counter()
        self.facts = self.facts and StepFacts()
        self._process.step_starts()
        anchors.step_starts(self._process)
        with _observing(self._process):
            found = self._discover()
            self._schedulers = snapshots.name_schedulers(found)
            owner = max(
                found.optimizers.values(),
                key=lambda optimizer: len(snapshots.parameters_of(optimizer)),
                default=None,
            )
            if not self._batches and not self._process.updates:
                self._began_with_gradients = owner is not None and _has_gradients(owner)
            snapshots.read_clues(self._clues, found, snapshots.name_tensors(found, owner))

    def _discover(self) -> Found:
        found = discover()
        self._process.privacy.examine(found.strings)
        known = {id(module) for module in found.modules.values()}
        for module in list(self._called.values()):
            if id(module) not in known:
                found.modules.setdefault(type(module).__name__, module)
        return found

    def _read(self, state: Readings, clues: Readings) -> None:
        for name, tensor in self._named.state.items():
            state.add(name, tensor)
        snapshots.read_optimizer(state, clues, self._optimizer, self._named)
        snapshots.read_tracked(state, self._process.tracked)

    def _take_logged(self, state: Readings) -> None:
        # Counted from the end, since a resumed job has not logged what came before its save.
        seen = Counter[str]()
        for name, text in reversed(self._process.logged):
            seen[name] += 1
            state.values[f"{name}#{seen[name]}" if seen[name] > 1 else name] = text
        self._process.logged.clear()

    def _new_state(self) -> Readings:
        state = Readings(_EVERY_PART if self._process.config.dumps_everything else ())
        state.shards = Shards(self._named) if self.facts else None
        return state

    def _for_resizing(self, state: Readings) -> dict[str, object]:
        if not (self.facts and state.shards):
            return {}
        return {"shards": state.shards.with_plain(state.values), **self.facts.as_fields()}

    def _final_state(self) -> dict[str, Any]:
        with out_of_sight():
            self._read(state := self._new_state(), Readings())
        resizing = self._for_resizing(state)
        self._take_logged(state)
        self._optimizer, self._named = None, snapshots.Named.empty()
        dump = state.dump()
        futures = Readings()
        for name, scheduler in self._schedulers.items():
            if factors := future_factors(scheduler):
                futures.add_text(name, repr(factors))
        stored = self._process.dump(dump) if dump else None
        return {"state": state.values, "futures": futures.values, "dump": stored, **resizing}


def log_state(process: AttachedProcess, part: str, values: Mapping[str, object]) -> None:
    """`probe.state`: these are compared at the next update."""
    with _observing(process):
        readings = Readings()
        readings.add_nested(f"tracked/{part}", values)
        process.logged += readings.values.items()


@contextlib.contextmanager
def _observing(process: AttachedProcess) -> Iterator[None]:
    with process.observing(), out_of_sight():
        yield


def _is_skipped(optimizer: Any) -> bool:
    """A GradScaler calls a fused optimizer after an overflow too, and has it do nothing."""
    overflows = vars(optimizer).get("found_inf")
    return overflows is not None and bool(overflows)


def _has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _only_initialises(optimizer: Any) -> bool:
    """Distributed checkpointing steps with no rate and no gradient, to create the state."""
    has_rate = any(group.get("lr") for group in optimizer.param_groups)
    has_own_rate = all(group.get("lr") is None for group in optimizer.param_groups)
    return not (has_rate or has_own_rate or _has_gradients(optimizer))


def _has_gradients(optimizer: Any) -> bool:
    return any(
        parameter.grad is not None and local(parameter.grad).any()
        for parameter in snapshots.parameters_of(optimizer)
    )


def _tensors_in(thing: Any, name: str, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(thing, torch.Tensor):
        yield name, thing
    elif isinstance(thing, dict | list | tuple) and depth < _INPUT_DEPTH and len(thing) <= _INPUTS:
        for key, item in thing.items() if isinstance(thing, dict) else enumerate(thing):
            yield from _tensors_in(item, f"{name}.{key}", depth + 1)
