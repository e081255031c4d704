"""What the differences add up to: where two runs part, and which parts of the state differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from unscathed.comparison.diffing.counts import is_counter
from unscathed.comparison.diffing.tensor_diff import Part, TensorDiff
from unscathed.core.text import brief, listing, plural

NAME_CHARACTERS = 300
_CHECKPOINTS_NAMED = 3
# These hold times and paths, and so may differ between runs that train alike.
_INCIDENTAL = ("metrics", "files", "other values")


class Checkpoints(NamedTuple):
    """The numbered checkpoints of two runs, each from the earliest to the latest."""

    baseline: tuple[str, ...] = ()
    target: tuple[str, ...] = ()

    @property
    def shared(self) -> list[str]:
        theirs = set(self.target)
        return [name for name in self.baseline if name in theirs]


def is_differing_counter(tensor: TensorDiff) -> bool:
    is_one_number = tensor.status == "different" and (tensor.elements or 1) == 1
    return is_one_number and tensor.part != "metrics" and is_counter(tensor.name.partition("@")[0])


def by_part(tensors: Sequence[TensorDiff]) -> dict[Part, list[TensorDiff]]:
    """Likely causes first: the parts in which a counter differs, and then as `Part` lists them."""
    found: defaultdict[Part, list[TensorDiff]] = defaultdict(list)
    for tensor in tensors:
        found[tensor.part].append(tensor)
    order = [part for part in get_args(Part) if part in found]
    order.sort(key=lambda part: not any(map(is_differing_counter, found[part])))
    return {part: found[part] for part in order}


def describe_parts(parts: dict[Part, list[TensorDiff]]) -> Iterator[str]:
    groups: dict[str, list[str]] = {"Differing": [], "Within tolerance": [], "Equal": []}
    for part, tensors in parts.items():
        if failed := sum(not tensor.passed for tensor in tensors):
            groups["Differing"].append(f"{part} ({failed:,} of {len(tensors):,})")
        else:
            is_equal = all(tensor.status == "identical" for tensor in tensors)
            groups["Equal" if is_equal else "Within tolerance"].append(part)
    yield from (f"{title}: {', '.join(names)}" for title, names in groups.items() if names)


def first_to_differ(failures: Sequence[TensorDiff], checkpoints: Checkpoints) -> str | None:
    """The first checkpoint of both runs whose training state differs, or else anything of it."""
    of_training = [t for t in failures if t.part not in _INCIDENTAL and t.status != "unreadable"]
    for suspects in (of_training, failures):
        if differing := _holding(suspects, checkpoints):
            return differing[0]
    return None


def describe_runs(failures: Sequence[TensorDiff], checkpoints: Checkpoints) -> Iterator[str]:
    shared = checkpoints.shared
    if first := first_to_differ(failures, checkpoints):
        yield from _describe_parting(first, failures, checkpoints)
    elif shared:
        yield f"The runs agree at every checkpoint that both have: {_some(shared)}."
    for side, names in (("baseline", checkpoints.baseline), ("target", checkpoints.target)):
        if lone := list(Counter(names) - Counter(shared)):
            yield f"Only the {side} has {_some(lone)}."


def _describe_parting(
    first: str, failures: Sequence[TensorDiff], checkpoints: Checkpoints
) -> Iterator[str]:
    shared, differing = checkpoints.shared, _holding(failures, checkpoints)
    before, after = shared[: shared.index(first)], shared[shared.index(first) + 1 :]
    incidental, later = differing[: differing.index(first)], differing[differing.index(first) + 1 :]
    if not before:
        yield f"The runs already differ at {first}, the first checkpoint that both have."
    else:
        subject = "No training state is seen to differ" if incidental else "They agree"
        yield f"The runs part at {first}. {subject} up to {before[-1]}."
    if incidental:
        example = next(t.name for t in failures if t.checkpoint == incidental[0])
        yield f"Something else differs earlier, such as {brief(example, NAME_CHARACTERS)}."
    weights = _holding([tensor for tensor in failures if tensor.part == "weights"], checkpoints)
    if weights and weights[0] != first:
        yield f"The weights first differ at {weights[0]}."
    if after:
        yield f"They also differ at {len(later):,} of {plural(len(after), 'later checkpoint')}."


def _holding(tensors: Sequence[TensorDiff], checkpoints: Checkpoints) -> list[str]:
    """The checkpoints of both runs that hold any of these, in order."""
    held = {tensor.checkpoint for tensor in tensors}
    return [name for name in checkpoints.shared if name in held]


def _some(checkpoints: list[str]) -> str:
    return listing(checkpoints, at_most=_CHECKPOINTS_NAMED)
