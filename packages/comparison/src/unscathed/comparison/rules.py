"""Rules say how far the tensors with matching names may differ."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from unscathed.comparison.predicates import Predicate, parse_predicate
from unscathed.core import DiffStats
from unscathed.core.errors import UsageError


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    text: str
    predicate: Predicate

    def allows(self, stats: DiffStats) -> bool:
        # No predicate excuses a NaN or an infinity that only one side has.
        return stats.identical or (not stats.nonfinite_mismatched and self.predicate(stats))


class Rules:
    def __init__(self, rules: Iterable[tuple[str, str]] = ()) -> None:
        self._rules = [Rule(_compile(regex), text, parse_predicate(text)) for regex, text in rules]

    def for_name(self, name: str) -> Rule | None:
        """The first rule that matches the whole name."""
        return next((rule for rule in self._rules if rule.pattern.fullmatch(name)), None)


def _compile(regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except (re.error, RecursionError, OverflowError) as error:
        raise UsageError(f"Rule {regex[:200]!r} is not a regular expression: {error}.") from None
