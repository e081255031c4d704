"""Recognising counts, such as a step or a generator's state, for which close is not enough."""

import math
import re

from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.rules import Rule
from unscathed.comparison.formats.contents import Item, Value
from unscathed.comparison.formats.tensor import Tensor

# Optimizers keep such counts as floats.
_COUNTER = re.compile(
    r"(?:.*_)?(?:steps?|count|counter|iters?|iterations?|epochs?|updates|seen|seed)", re.IGNORECASE
)
_TALLY = re.compile(r"consumed_\w+|\w+_(?:tracked|yielded)")


def is_integer(dtype: str) -> bool:
    return "float" not in dtype and "complex" not in dtype


def last_part(name: str) -> str:
    return re.split("[./]", name)[-1]


def is_counter(name: str) -> bool:
    """Whether the name is that of a count of steps, epochs or samples."""
    part = last_part(name)
    return not part.endswith("seed") and bool(_COUNTER.fullmatch(part) or _TALLY.fullmatch(part))


def is_exempt_from_rule(pair: Pair, rule: Rule) -> bool:
    """Whether the pair holds counts, which the rule matches without spelling out their name."""
    part, items = last_part(pair.name), (pair.baseline, pair.target)
    if not all(isinstance(item, Tensor) and is_integer(item.dtype) for item in items):
        is_logged = isinstance(pair.baseline, Value) and "step" in dict(pair.tags)
        if not (is_logged or _COUNTER.fullmatch(part)) or not all(map(_is_whole, items)):
            return False
    spelled = rule.pattern.pattern.replace("\\", "")
    return not re.search(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", spelled)


def _is_whole(item: Item | None) -> bool:
    if isinstance(item, Tensor) and math.prod(item.shape) == 1:
        return float(item.view().item([0] * len(item.shape)).real).is_integer()
    numbers = item.floats() if isinstance(item, Value) else []
    return bool(numbers) and all(map(float.is_integer, numbers))
