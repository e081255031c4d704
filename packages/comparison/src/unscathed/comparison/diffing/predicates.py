"""Predicates over a diff's statistics, such as `rel_l2 <= 1e-5 or allclose(0, 1e-9)`.

They are parsed here, and never evaluated as Python.
"""

import math
import operator
import re
from collections.abc import Callable

from unscathed.core import DiffStats
from unscathed.core.errors import UsageError
from unscathed.core.text import listing

AllClose = Callable[[float, float], bool]
"""Whether every element is within an rtol and an atol."""
Predicate = Callable[[DiffStats, AllClose], bool]

_STATISTICS = ("mismatched", "max_abs", "mean_abs", "rel", "rel_l2", "max_ulp")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?"
_LENGTH_LIMIT = 1000
_NESTING_LIMIT = 20


def parse_predicate(text: str) -> Predicate:
    if len(text) > _LENGTH_LIMIT:
        raise UsageError(f"A predicate has {len(text)} characters; the limit is {_LENGTH_LIMIT}.")
    parser = _Parser(text)
    predicate = parser.alternatives(depth=0)
    parser.take("", "'and', 'or' or the end")
    return predicate


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = re.findall(rf"{_NUMBER}|\w+|[<>=]=|\S", text.lower())

    def alternatives(self, depth: int) -> Predicate:
        options = [self._conjunction(depth)]
        while self._skip("or"):
            options.append(self._conjunction(depth))
        return lambda stats, close: any(option(stats, close) for option in options)

    def take(self, pattern: str, wanted: str) -> str:
        token: str = self._tokens.pop(0) if self._tokens else ""
        if not re.fullmatch(pattern, token):
            found = repr(token) if token else "its end"
            raise UsageError(f"Predicate {self._text!r} has {found} where {wanted} belongs.")
        return token

    def _conjunction(self, depth: int) -> Predicate:
        terms = [self._term(depth)]
        while self._skip("and"):
            terms.append(self._term(depth))
        return lambda stats, close: all(term(stats, close) for term in terms)

    def _term(self, depth: int) -> Predicate:
        if self._skip("("):
            if depth == _NESTING_LIMIT:
                raise UsageError(f"A predicate nests more than {_NESTING_LIMIT} deep.")
            inner = self.alternatives(depth + 1)
            self.take(r"\)", "')'")
            return inner
        if self._skip("allclose"):
            rtol, atol = self._tolerances()
            return lambda stats, close: close(rtol, atol)
        statistic = self.take("|".join(_STATISTICS), listing([*_STATISTICS, "allclose"], "or"))
        compare = _COMPARISONS[self.take("|".join(_COMPARISONS), listing(_COMPARISONS, "or"))]
        limit = self._number()
        return lambda stats, close: bool(compare(getattr(stats, statistic), limit))

    def _tolerances(self) -> tuple[float, float]:
        """`(rtol, atol)`, each by position or by name."""
        found: dict[str, float] = {}
        for opening in (r"\(", ","):
            self.take(opening, f"'{opening[-1]}' of allclose(rtol, atol)")
            wanted = [name for name in ("rtol", "atol") if name not in found]
            name = next((name for name in wanted if self._skip(name)), None)
            if name:
                self.take("=", "'='")
            found[name or wanted[0]] = self._number()
        self.take(r"\)", "')'")
        return found["rtol"], found["atol"]

    def _number(self) -> float:
        token = self.take(_NUMBER, "a number")
        if math.isinf(float(token)):
            raise UsageError(f"Predicate {self._text!r} has {token}, which is too large a number.")
        # Counts of ULPs can pass 2^53.
        return int(token) if token.isdigit() and len(token) < 20 else float(token)

    def _skip(self, token: str) -> bool:
        found = self._tokens[:1] == [token]
        del self._tokens[:found]
        return found
