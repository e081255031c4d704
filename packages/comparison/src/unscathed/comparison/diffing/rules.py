"""Rules say how far the tensors with matching names may differ."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from unscathed.comparison.diffing.predicates import Predicate, parse_predicate
from unscathed.core import DiffStats, TensorView, diff
from unscathed.core.errors import UsageError
from unscathed.core.files import read_text

_FILE_LIMIT = 1 << 20
_LINE = re.compile(r"""('[^']*'|"[^"]*"|\S+)(.*)""")


@dataclass(frozen=True)
class Rule:
    pattern: re.Pattern[str]
    text: str
    predicate: Predicate

    def allows(self, x: TensorView, y: TensorView, stats: DiffStats | None = None) -> bool:
        """Whether `y` is close enough to `x`. Giving their `stats` saves a pass over them."""

        def all_close(rtol: float, atol: float) -> bool:
            return not diff(x, y, rtol=rtol, atol=atol).outside_tolerance

        stats = stats or diff(x, y)
        # No predicate excuses a NaN or an infinity that only one side has.
        excusable = not stats.nonfinite_mismatched
        return stats.identical or (excusable and self.predicate(stats, all_close))


class Rules:
    def __init__(self, rules: Iterable[tuple[str, str]] = ()) -> None:
        self._rules = [
            Rule(compile_pattern("Rule", regex), text, parse_predicate(text))
            for regex, text in rules
        ]

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)

    def for_name(self, *spellings: str) -> Rule | None:
        """The first rule that matches the whole of a name, in any of its spellings."""
        for rule in self._rules:
            if any(map(rule.pattern.fullmatch, spellings)):
                return rule
        return None


def compile_pattern(what: str, regex: str) -> re.Pattern[str]:
    try:
        return re.compile(regex)
    except (re.error, RecursionError, OverflowError) as error:
        hint = " For any name, write '.*'." if regex.startswith("*") else ""
        raise UsageError(
            f"{what} {regex[:200]!r} is not a regular expression: {error}.{hint}"
        ) from None


def read_rules(path: str | os.PathLike[str]) -> list[tuple[str, str]]:
    """The rules in a file. Each line has a regular expression and a predicate, quoted or not."""
    lines = read_text(path, _FILE_LIMIT, "rules").splitlines()
    rules = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            regex, predicate = _LINE.fullmatch(line).groups()  # type: ignore[union-attr]
            rules.append((_unquoted(regex), _unquoted(predicate.partition("#")[0].strip())))
            try:
                Rules(rules[-1:])
            except UsageError as error:
                raise UsageError(f"{path}:{number}: {error} A line is REGEX PREDICATE.") from None
    if not rules:
        raise UsageError(f"{path} holds no rules. A line is REGEX PREDICATE.")
    return rules


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
