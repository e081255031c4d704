"""What the user asks of a diff. An option that matches nothing is an error."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.diffing.rules import Rules, compile_pattern, read_rules
from unscathed.comparison.formats.contents import AnyTensor
from unscathed.core.errors import UsageError
from unscathed.core.text import brief, listing, plural

Patterns = str | Iterable[str]
Pairs = Mapping[str, str] | Iterable[tuple[str, str]]
GivenRules = Pairs | str | os.PathLike[str]

_EXAMPLES = 3


class Options:
    def __init__(
        self,
        rules: GivenRules = (),
        include: Patterns = (),
        exclude: Patterns = (),
        rename: Pairs = (),
        ignore_dtype: bool = False,
    ) -> None:
        from_file = isinstance(rules, str | os.PathLike)
        self.rules = Rules(read_rules(rules) if from_file else _pairs("rules", rules))  # type: ignore[arg-type]
        self.include = _patterns("Include", include)
        self.exclude = _patterns("Exclude", exclude)
        self.rename = _pairs("rename", rename)
        self.ignore_dtype = ignore_dtype

    def select(self, pairs: list[Pair]) -> list[Pair]:
        for what, patterns in (("Include", self.include), ("Exclude", self.exclude)):
            _require_matches(what, patterns, pairs)
        if self.include:
            pairs = [pair for pair in pairs if _matches(self.include, pair)]
        if self.exclude:
            pairs = [pair for pair in pairs if not _matches(self.exclude, pair)]
        return pairs

    def require_rules_fit(self, pairs: list[Pair]) -> None:
        if not (patterns := [rule.pattern for rule in self.rules]):
            return
        _require_matches("Rule", patterns, pairs)
        if unruled := [p.label for p in pairs if _needs_rule(p) and not _matches(patterns, p)]:
            raise UsageError(
                f"No rule matches {plural(len(unruled), 'tensor')}, such as "
                f"{listing(unruled[:_EXAMPLES])}. To demand equal bits of the rest, end the rules "
                "with '.*' 'mismatched == 0'."
            )


def _needs_rule(pair: Pair) -> bool:
    return pair.role == "state" and isinstance(pair.baseline or pair.target, AnyTensor)


def _matches(patterns: Sequence[re.Pattern[str]], pair: Pair) -> bool:
    return any(pattern.fullmatch(name) for name in pair.spellings for pattern in patterns)


def _require_matches(what: str, patterns: Sequence[re.Pattern[str]], pairs: list[Pair]) -> None:
    for pattern in patterns:
        if not any(_matches([pattern], pair) for pair in pairs):
            near = next((pair.label for pair in pairs if pattern.search(pair.label)), None)
            first = next((pair for pair in pairs if pair.role != "trait"), pairs[0])
            raise UsageError(
                f"{what} {pattern.pattern!r} matches no name. It must match the whole of one, "
                f"such as {brief(near or first.label, 200)}."
            )


def _patterns(what: str, given: Patterns) -> list[re.Pattern[str]]:
    regexes = [given] if isinstance(given, str) else given
    return [compile_pattern(what, regex) for regex in regexes]


def _pairs(what: str, given: Any) -> list[tuple[str, str]]:
    pairs = list(given.items() if isinstance(given, Mapping) else given)
    for pair in pairs:
        if not isinstance(pair, list | tuple) or [type(part) for part in pair] != [str, str]:
            raise UsageError(f"{what} takes pairs of strings, and {pair!r} is not one.")
    return pairs
