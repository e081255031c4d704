"""Predicates over a diff's statistics, such as `rel_l2 <= 1e-5 or allclose(0, 1e-9)`.

They have Python's syntax, but are never run as Python.
"""

import ast
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any, cast

from unscathed.core import DiffStats
from unscathed.core.errors import UsageError
from unscathed.core.text import listing

AllClose = Callable[[float, float], bool]
"""Whether every element is within an rtol and an atol."""
Predicate = Callable[[DiffStats, AllClose], bool]

STATISTICS = ("mismatched", "max_abs", "mean_abs", "rel", "rel_l2", "max_ulp")
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Eq: operator.eq,
    ast.GtE: operator.ge,
    ast.Gt: operator.gt,
}
_GRAMMAR = (
    f"Compare {listing(STATISTICS, 'or')} with a number by <, <=, ==, >= or >, or write "
    "allclose(rtol, atol). Join those with 'and' and 'or'."
)
_LENGTH_LIMIT = 1000
_NESTING_LIMIT = 20


def parse_predicate(text: str) -> Predicate:
    if len(text) > _LENGTH_LIMIT:
        raise UsageError(f"A predicate has {len(text)} characters; the limit is {_LENGTH_LIMIT}.")
    depths = itertools.accumulate((char == "(") - (char == ")") for char in text)
    if max(depths, default=0) > _NESTING_LIMIT:
        raise UsageError(f"A predicate nests more than {_NESTING_LIMIT} deep.")
    try:
        # Python would take the rest for a comment, and so drop a condition.
        if "#" in text:
            raise ValueError("it has a #")
        return _predicate(ast.parse(" ".join(text.lower().split()), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", error)
        raise UsageError(f"Predicate {text!r} cannot be read: {cause}. {_GRAMMAR}") from None


def _predicate(node: ast.expr) -> Predicate:
    match node:
        case ast.BoolOp(word, operands):
            combine = all if isinstance(word, ast.And) else any
            parts = list(map(_predicate, operands))
            return lambda stats, close: combine(part(stats, close) for part in parts)
        case ast.Compare(ast.Name(name), [sign], [number]) if type(sign) in _COMPARISONS:
            if name not in STATISTICS:
                raise ValueError(f"'{name}' is no statistic")
            compare, limit = _COMPARISONS[type(sign)], _number(number)
            return lambda stats, close: bool(compare(getattr(stats, name), limit))
        case ast.Call(ast.Name("allclose"), positional, named) if len([*positional, *named]) == 2:
            given = dict(zip(("rtol", "atol"), positional, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in named}
            if given.keys() == {"rtol", "atol"}:
                rtol, atol = _number(given["rtol"]), _number(given["atol"])
                return lambda stats, close: close(rtol, atol)
    raise ValueError(f"'{ast.unparse(node)}' is no condition")


def _number(node: ast.expr) -> float:
    """The value of a literal. An integer stays one, since counts of ULPs can pass 2^53."""
    value: Any = getattr(node, "value", None)
    if type(value) not in (int, float):
        raise ValueError(f"'{ast.unparse(node)}' is not a number of 0 or more")
    if value > sys.float_info.max:
        raise ValueError("it has too large a number")
    return cast(float, value)
