"""A collection in words, for the terminal and as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from fractions import Fraction
from pathlib import Path

from unscathed.core.errors import UsageError
from unscathed.core.record.base import FORMAT
from unscathed.core.text import listing, plural, printable
from unscathed.harness.sweeping.rates import Collection, Suspect, Tally

SUMMARY_FILE = "summary.md"

_OPENING = "<!-- Written by unscathed sweep collect"
_COLUMNS = ("Jobs", "Passed", "Failed", "Inconclusive", "Missing", "Success rate")
# GitHub drops a summary of over 1 MiB.
_ROWS = 256
# All that can open markup, a link, a mention or an emoji. An underscore inside a word cannot.
_MARKUP = re.compile(
    r"[\\`*\[\]<>&|~$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.IGNORECASE
)


def as_text(collection: Collection, threshold: Fraction) -> str:
    lines = [_headline(collection, threshold)]
    for title, tallies in (("Runner", collection.by_runner), ("Node", collection.by_node)):
        width = max(map(len, tallies))
        lines += [f"  {title:<6}  {name:<{width}}  {tally}" for name, tally in tallies.items()]
    lines += [f"  Suspect: {_describe_suspect(suspect)}" for suspect in collection.suspects]
    lines += [f"  {outcome}" for outcome in collection.not_passed]
    lines += [f"  Ignored: {reason}" for reason in collection.ignored]
    return "\n".join(lines)


def as_markdown(collection: Collection, threshold: Fraction) -> str:
    blocks = [f"{_OPENING}, format {FORMAT} -->", "## Sweep", _headline(collection, threshold)]
    if suspects := collection.suspects:
        blocks += ["### Suspect nodes", _items(f"Node {_describe_suspect(s)}" for s in suspects)]
    blocks += ["### By runner type", _rates("Runner type", collection.by_runner)]
    blocks += ["### By node", _rates("Node", collection.by_node)]
    if outcomes := collection.not_passed:
        rows = [(o.job.id, o.job.exp_name, o.job.runner, o.status, o.reason) for o in outcomes]
        blocks += ["### Not passed", _table(("Job", "Config", "Node", "Status", "Reason"), rows)]
    if collection.ignored:
        blocks += ["### Results of no job", _table(["Reason"], [[r] for r in collection.ignored])]
    return "\n\n".join(blocks) + "\n"


def write_summary(path: Path, markdown: str) -> None:
    """Write the summary in place, since a workflow's runner gives an empty file to be filled."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_OPENING)) not in (b"", _OPENING.encode()):
                    raise UsageError(
                        f"{path} was not written by unscathed. Give --summary another file."
                    )
        path.write_text(markdown, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _headline(collection: Collection, threshold: Fraction) -> str:
    verdict = "PASS" if collection.tally.rate >= threshold else "FAIL"
    return f"{verdict}  {collection.tally}. The threshold is {float(threshold * 100):g}%."


def _describe_suspect(suspect: Suspect) -> str:
    others = listing(suspect.passed_on, at_most=3)
    return f"{suspect.node} did not pass {plural(len(suspect.jobs), 'job')} that {others} passed."


def _rates(title: str, tallies: Mapping[str, Tally]) -> str:
    rows = [(name, *astuple(tally), tally.percent) for name, tally in tallies.items()]
    return _table((title, *_COLUMNS), rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [header, ["---"] * len(header), *(map(_escaped, row) for row in rows[:_ROWS])]
    more = f"\n\nAnd {len(rows) - _ROWS:,} more, which --json lists." if rows[_ROWS:] else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in cells) + more


def _items(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(sentence)}" for sentence in sentences)


def _escaped(value: object) -> str:
    # Markup first, since a log command that is written in entities needs no other spelling.
    plain = _MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", str(value))
    return printable(plain).replace("\\", "&#92;")
