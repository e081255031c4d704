"""The recorded values: their parts, and how two of them differ."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from unscathed.comparison.formats.tensor import Tensor
from unscathed.comparison.history.dumps import Dump, is_all_zeros
from unscathed.core import TensorView, diff
from unscathed.core.dtypes import DTYPES
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import Entry
from unscathed.core.secrets import stored_value

UNREADABLE = "unreadable"
_ZEROS_ON_A_GPU = "0" * 16
_TENSOR = re.compile(r"(\w+)\[([0-9, ]{0,200})\] (\w+)")


def part_of(key: str) -> str:
    return key.removeprefix("tracked/").partition("/")[0]


def name_of(key: str) -> str:
    return key.removeprefix("tracked/").partition("/")[2]


def of_part(keys: Iterable[str], *parts: str) -> list[str]:
    return [key for key in keys if part_of(key) in parts]


def float_type(value: str | None) -> str | None:
    """The dtype, if it is a floating-point tensor's."""
    match = _TENSOR.fullmatch(value or "")
    return match[1] if match and "float" in match[1] else None


def is_tensor(value: str) -> bool:
    return bool(_TENSOR.fullmatch(value))


def entry_of(key: str, value: str) -> Entry:
    """A recorded value in the form in which a job would have declared it."""
    part: Any = part_of(key)
    if not (match := _TENSOR.fullmatch(value)):
        return Entry(part, name_of(key), value=value)
    shape = tuple(int(size) for size in match[2].replace(",", " ").split())
    return Entry(part, name_of(key), dtype=match[1], shape=shape, digest=match[3])


def is_zero(value: str | None) -> bool:
    if value and is_tensor(value) and (entry := entry_of("", value)).dtype in DTYPES:
        return entry.digest == _ZEROS_ON_A_GPU or is_all_zeros(entry)
    return value in (None, "0", "None")


def differing(expected: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    for key in () if expected is found else {**expected, **found}:
        a, b = expected.get(key), found.get(key)
        if a == b:
            continue
        if (a is None or b is None) and not key.startswith("tracked/"):
            # A variable may come and go, and state that starts as zeros may be made when needed.
            is_lazy = part_of(key) in ("optimizer", "gradients") and is_zero(a or b)
            # So may a module that this update does not train, such as a probe for evaluation.
            gradient = f"gradients/{name_of(key)}"
            is_untrained = gradient not in expected and gradient not in found
            is_aside = part_of(key) in ("weights", "buffers") and is_untrained
            if is_lazy or is_aside or part_of(key) == "other":
                continue
        yield key


def differing_in_both(expected: Mapping[str, str], found: Mapping[str, str]) -> list[str]:
    if expected is found:
        return []
    return [key for key, value in expected.items() if found.get(key, value) != value]


def describe(expected: str | None, found: str | None) -> str:
    if expected is None or found is None:
        return "is absent" if found is None else "should not be there"
    a, b = _TENSOR.fullmatch(expected), _TENSOR.fullmatch(found)
    if a and b and a.groups()[:2] != b.groups()[:2]:
        return f"is {b[1]}[{b[2]}], not {a[1]}[{a[2]}]"
    if b and is_zero(found):
        return "is all zeros"
    if a or b or found.startswith("state "):
        return "has other bits"
    # The first release stored strings as they were.
    if any(stored_value("", text).startswith("text ") for text in (expected, found)):
        return "has another value"
    return f"is {found}, not {expected}"


def distance(expected: Path | None, found: Path | None, keys: Iterable[str]) -> float:
    """Between two dumps: the sum of the absolute differences over that of the expected values."""
    a, b = _tensors(expected), _tensors(found)
    apart = size = 0.0
    for key in keys:
        if (
            key not in a
            or key not in b
            or (a[key].dtype, a[key].shape) != (b[key].dtype, b[key].shape)
        ):
            return float("inf")
        x = a[key]
        stats = diff(x.view(), b[key].view())
        apart += stats.mean_abs * stats.elements
        size += mean_magnitude(x) * stats.elements
    return apart / size if 0 < size < float("inf") else apart and float("inf")


def mean_magnitude(tensor: Tensor) -> float:
    zeros = TensorView(bytes(16), tensor.dtype, tensor.shape, [0] * len(tensor.shape))
    return diff(tensor.view(), zeros).mean_abs


def _tensors(dump: Path | None) -> dict[str, Tensor]:
    if dump is None:
        raise UnreadableError("the full tensors of that step were not kept")
    return Dump(dump).tensors
