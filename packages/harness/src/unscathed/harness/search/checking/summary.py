"""A check's result in words: the verdict, each cause, and what was and was not covered."""

import shlex
from pathlib import Path

from unscathed.core.record.search import Cause, SearchResult
from unscathed.core.text import plural
from unscathed.harness.results.report_file import mention

_PARTS = {"lr": "learning rate", "rng": "RNG", "other": "other state"}


def summarize_search(result: SearchResult, folder: Path) -> str:
    planned = result.plans_tried + len(result.untried)
    share = f"  ({result.plans_tried} of {plural(planned, 'plan')})" * result.is_bounded
    lines = [f"{result.verdict.upper()}  {result.mode}{share if planned else ''}"]
    for cause in result.causes:
        lines += [*_cause(cause, result.plans_tried, folder), ""]
    told = {cause.message for cause in result.causes}
    for check in result.checks:
        if check.verdict == "inconclusive" and check.message not in told:
            told.add(check.message)
            lines += [f"  {_sentence(check.message)}", ""]
    if result.verdict == "pass":
        shown = [check for check in result.checks if check.name != "record"]
        lines += [*(f"  {c.verdict:<8} {c.name:<12} {c.message}" for c in shown), ""]
    if result.coverage:
        lines.append("  Covered:")
        lines += [f"  {c.covered:>5} of {c.planned:<4} {c.family}" for c in result.coverage]
        if result.untried:
            lines.append(f"  Not covered: {plural(len(result.untried), 'plan')}.")
    lines += [f"  {note}" for note in result.notes]
    return "\n".join([*lines, f"  Contract: {result.contract}", *mention(result, folder)])


def _cause(cause: Cause, tried: int, folder: Path) -> list[str]:
    lines = [f"  {_sentence(cause.message)}"]
    if at := cause.divergence:
        where = f"replica {at.cell} rank {at.rank}" if at.cell else f"rank {at.rank}"
        lines = [
            f"  First divergence: step {at.step}, {where}, {at.context}",
            f"  {_PARTS.get(at.part, at.part)}  {at.name}  {at.description}",
        ]
    return [
        *lines,
        f"  Seen in {cause.plans} of {plural(tried, 'plan')}. The smallest: {cause.faults}",
        f"  Replay: unscathed replay {shlex.quote(str(folder / 'target' / str(cause.plan)))}",
    ]


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
