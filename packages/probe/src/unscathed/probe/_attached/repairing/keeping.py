"""The copies that a run with no fault keeps in the check's scratch folder, and their use."""

import contextlib
import json
import os
import pickle
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from unscathed.probe._attached.process import AttachedProcess
from unscathed.probe._attached.readings import out_of_sight
from unscathed.probe._attached.repairing.comparing import difference
from unscathed.probe._attached.repairing.index import INDEX, Anchor
from unscathed.probe._attached.repairing.variables import Variable, variables

_LARGEST_VARIABLE, _LARGEST_TOTAL = 1 << 30, 8 << 30


class Keeper:
    def __init__(self, process: AttachedProcess) -> None:
        assert process.config.repair
        self._process, self._repair = process, process.config.repair
        self._index = INDEX.format(self._repair.folder, f"{process.cell}-{process.rank}")
        self._count = self._size = 0
        # A number that training never changes, such as the step that it began at, is no state.
        self._first = {v.name: v.fingerprint() for v in variables(()) if v.is_scalar}

    def capture(self, anchor: Anchor) -> None:
        with self._process.observing(), out_of_sight():
            found = [v for v in variables(anchor.own) if not self._is_constant(v)]
            is_for_all = bool(self._repair.captures)
            wanted = [v for v in found if is_for_all or is_allowed(v, self._repair.allowed)]
            copies = dict(_pickled(wanted)) if self._size < _LARGEST_TOTAL else {}
            self._size, self._count = self._size + sum(map(len, copies.values())), self._count + 1
            with open(path := f"{self._index}-{self._count}", "wb") as file:
                pickle.dump(copies, file)
            prints = {variable.name: variable.fingerprint() for variable in found}
            entry = {"anchor": anchor, "path": path, "prints": prints, "kept": list(copies)}
            with open(self._index, "a") as index:
                print(json.dumps(entry), file=index)

    def _is_constant(self, variable: Variable) -> bool:
        is_named = is_allowed(variable, self._repair.allowed)
        is_same = variable.is_scalar and self._first.get(variable.name) == variable.fingerprint()
        return is_same and not is_named


def is_allowed(variable: Variable, patterns: Sequence[str]) -> bool:
    """A pattern may match its name, the last part of that, what holds it, or its kind."""
    parts = variable.name.split(".")
    holders = (".".join(parts[:count]) for count in range(1, len(parts) + 1))
    names = [*holders, parts[-1], variable.part]
    return any(re.fullmatch(pattern, name) for pattern in patterns for name in names)


def put_right(process: AttachedProcess, anchor: Anchor) -> bool:
    """False if the run with no fault kept nothing for this moment."""
    repair = process.config.repair
    assert repair
    is_last = process.generation == len(process.config.faults)
    suspects = repair.suspects if is_last else ()
    wrong, repaired = {}, []
    with process.observing(), out_of_sight():
        found = {variable.name: variable for variable in variables(anchor.own)}
        if (copies := _nearest_copies(process, anchor, found)) is None:
            return False
        for name, right in ((name, pickle.loads(copies[name])) for name in copies if name in found):
            variable = found[name]
            if not (what := difference(name, right, variable.read())):
                continue
            if is_allowed(variable, repair.allowed):
                repaired.append((variable, right))
                continue
            wrong[name] = [variable.part, what, *variable.place()]
            repaired += [(variable, right)] * (suspects is None or name in suspects)
    # In sight, since an emulated GPU must see the tensors that the job is to keep.
    with process.observing(), torch.no_grad():
        for variable, right in repaired:
            variable.write(right)
        process.record("suspects", found=wrong, repaired=[v.name for v, _ in repaired])
    return True


def _nearest_copies(
    process: AttachedProcess, anchor: Anchor, found: dict[str, Variable]
) -> dict[str, bytes] | None:
    """Of those kept at this anchor, the ones of the moment that is most like this one."""
    repair = process.config.repair
    assert repair
    if not os.path.exists(path := INDEX.format(repair.folder, f"{process.cell}-{process.rank}")):
        return None
    with open(path) as index:
        entries = [
            entry for entry in map(json.loads, index) if entry["anchor"][:2] == [*anchor[:2]]
        ]
    prints = {name: variable.fingerprint() for name, variable in found.items()}
    if repair.suspects == []:
        # Copies of any position are kept then, and only the weights tell which is this one.
        models = [
            n for n, v in found.items() if v.part == "weights" and not is_allowed(v, repair.allowed)
        ]
        entries = [
            e for e in entries if all(e["prints"].get(n, prints[n]) == prints[n] for n in models)
        ]
    if not entries:
        return None
    nearest = max(
        reversed(entries), key=lambda entry: len(entry["prints"].items() & prints.items())
    )
    with open(nearest["path"], "rb") as file:
        copies: dict[str, bytes] = pickle.load(file)
    return copies


def _pickled(found: Sequence[Variable]) -> Iterator[tuple[str, Any]]:
    for variable in found:
        # Such as a tensor that is part of a graph, or an object of a class inside a function.
        with contextlib.suppress(pickle.PicklingError, AttributeError, RuntimeError, TypeError):
            if len(data := pickle.dumps(variable.read())) <= _LARGEST_VARIABLE:
                yield variable.name, data
