"""Naming the parameter behind an optimizer's `state.0`, as far as the checkpoint shows it.

The order of the weights is never used. An optimizer may have been given them in any order, and
layers of one shape would then get each other's names.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unscathed.comparison.diffing.counts import is_integer
from unscathed.comparison.diffing.origins import Origin
from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.tensor_diff import Part
from unscathed.comparison.formats.contents import AnyTensor, Item, Value, within
from unscathed.comparison.formats.tensor import Shape
from unscathed.core.secrets import mask
from unscathed.core.text import listing, template

_STATE = re.compile(r"((?:.*[./])?state\.[0-9]+)\.(\w+)", re.DOTALL)
_NAMED_GROUP = re.compile(r"((?:.*[./])?)param_groups\.[0-9]+\.param_names", re.DOTALL)
_NUMBER = re.compile("[0-9]+")
# In torch's optimizers, these have their parameter's shape.
_ELEMENTWISE = frozenset(
    ("exp_avg", "exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg", "sum", "ax", "prev")
)
_BUFFERS = ("running_mean", "running_var")
_MOST_CANDIDATES = 3


class _Held(NamedTuple):
    """An entry of one side."""

    name: str
    item: Item
    origin: Origin
    part: Part


def parameters_of(
    pairs: Sequence[Pair], origins: Sequence[Origin], parts: Sequence[Part]
) -> dict[str, str]:
    """The parameter of each entry such as `state.0.exp_avg`, where both sides agree on one."""
    if "optimizer" not in parts:
        return {}
    answers: defaultdict[str, set[str | None]] = defaultdict(set)
    for items in ([pair.baseline for pair in pairs], [pair.target for pair in pairs]):
        side = [
            _Held(pair.name, item, origin, part)
            for pair, item, origin, part in zip(pairs, items, origins, parts, strict=True)
            if item is not None and pair.role == "state"
        ]
        known = {**dict(_by_shape(side)), **dict(_as_recorded(side))}
        for held in side:
            if held.part == "optimizer" and (state := _STATE.fullmatch(held.name)):
                answers[held.name].add(known.get(state[1]))
    return {
        name: one for name, found in answers.items() if len(found) == 1 and (one := found.pop())
    }


def _as_recorded(side: list[_Held]) -> Iterator[tuple[str, str]]:
    """An optimizer that was given `named_parameters()` saves the names beside the numbers."""
    texts = {held.name: held.item.text for held in side if isinstance(held.item, Value)}
    copies = Counter(held.name for held in side)
    for name, text in texts.items():
        # The ranks of a pipeline each have a parameter 0.
        if copies[name] == 1 and (group := _NAMED_GROUP.fullmatch(name)):
            numbers = _NUMBER.findall(texts.get(name.removesuffix("param_names") + "params", ""))
            names = re.findall(r"'([^'\\]*)'", text)
            if len(names) == len(numbers) and text == repr(names):
                for number, parameter in zip(numbers, names, strict=True):
                    yield f"{group[1]}state.{number}", mask(parameter)


def _by_shape(side: list[_Held]) -> Iterator[tuple[str, str]]:
    states: defaultdict[str, list[tuple[str, Shape]]] = defaultdict(list)
    weights: defaultdict[str, list[tuple[_Held, Shape]]] = defaultdict(list)
    for held in side:
        if not isinstance(held.item, AnyTensor) or is_integer(held.item.dtype):
            continue
        if held.part in ("weights", "other tensors") and not held.name.endswith(_BUFFERS):
            for place in (held.origin.path, _folder(held.origin.path)):
                weights[place].append((held, held.item.shape))
        elif (state := _STATE.fullmatch(held.name)) and state[2] in _ELEMENTWISE:
            states[held.origin.path].append((state[1], held.item.shape))
    # An optimizer's weights are in its own file, or else in the files beside it.
    checkpoints: defaultdict[str, set[tuple[str, Shape]]] = defaultdict(set)
    for path, found in states.items():
        checkpoints[path if path in weights else _folder(path)].update(found)
    for place, shapes in checkpoints.items():
        yield from _matched(shapes, weights[place])


def _folder(path: str) -> str:
    return path.rpartition("/")[0] + "/"


def _matched(
    states: set[tuple[str, Shape]], weights: list[tuple[_Held, Shape]]
) -> Iterator[tuple[str, str]]:
    """Pairs by shape, unless the optimizer seems to be of other weights than these."""
    in_one_file = len({held.origin.path for held, _ in weights}) == 1
    candidates: defaultdict[Shape, dict[str, None]] = defaultdict(dict)
    for held, shape in weights:
        file = "" if in_one_file else held.origin.path.rpartition("/")[2]
        candidates[shape][within(file, held.origin.key, "/")] = None
    wanted = Counter(shape for _, shape in states)
    all_fit = all(count <= len(candidates.get(shape, ())) for shape, count in wanted.items())
    covers_half = 2 * len(states) >= sum(map(len, candidates.values()))
    if all_fit and covers_half and len(dict(states)) == len(states):
        names = {shape: _one_of(list(candidates[shape])) for shape in wanted}
        yield from ((state, name) for state, shape in states if (name := names[shape]))


def _one_of(names: list[str]) -> str | None:
    """Words that are true of whichever it is, such as `layers.*.w`, if there are short ones."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[template(name)].append(name)
    if len(alike) > _MOST_CANDIDATES:
        return None
    return listing(map(_with_wildcards, alike.values()), "or")


def _with_wildcards(names: list[str]) -> str:
    columns = zip(*(_NUMBER.findall(name) for name in names), strict=False)
    varies = (len(set(column)) > 1 for column in columns)
    return _NUMBER.sub(lambda number: "*" if next(varies, True) else number[0], names[0])
