"""A result as text: the verdict, then its causes, then the rest."""

import shlex
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from unscathed.core.faults.wording import in_words
from unscathed.core.record.result import FaultResult, Result, SearchResult
from unscathed.core.text import plural
from unscathed.harness.results.reasons import Reason, aftermath, checks_to_show, reasons_for
from unscathed.harness.results.report_file import mention

_FAULTS_LISTED = 12
_COMMANDS = {"replay": "Replay: unscathed replay", "verify": "Judge again: unscathed verify"}


def summarize(result: Result, folder: Path) -> str:
    reasons = [] if result.verdict == "pass" else reasons_for(result, folder)
    lines = [line for reason in reasons for line in _reason_lines(reason, folder)]
    lines += [*_check_lines(result, told=[reason.headline for reason in reasons]), ""]
    lines += _search_lines(result) if isinstance(result, SearchResult) else _fault_lines(result)
    step = "" if result.step_s is None else f"; an ordinary step takes {result.step_s:.2g} s"
    lines += [f"Contract: {result.contract}{step}", *mention(result, folder)]
    return "\n".join([_first_line(result), *(line and f"  {line}" for line in lines)])


def _first_line(result: Result) -> str:
    # The mode of a check is its command, which needs no label.
    words = [result.verdict.upper(), *[result.scenario] * (result.scenario != "check"), result.mode]
    if isinstance(result, SearchResult) and result.is_bounded and result.plans_planned:
        words.append(f"({result.plans_tried:,} of {plural(result.plans_planned, 'plan')})")
    if isinstance(result, SearchResult) and result.first_steps:
        words.append(f"(the first {plural(result.first_steps, 'step')})")
    if isinstance(result, SearchResult) and result.emulated_cuda:
        words.append("(CUDA emulated on the CPU)")
    return "  ".join(words)


def _reason_lines(reason: Reason, folder: Path) -> Iterator[str]:
    yield reason.headline
    if reason.tensor:
        yield "  ".join(reason.tensor)
    yield from reason.lines
    if reason.command:
        yield f"{_COMMANDS[reason.command]} {shlex.quote(str(folder / reason.folder))}"
    yield ""


def _check_lines(result: Result, told: list[str]) -> Iterator[str]:
    """A message that has been told is not told again."""
    told = [headline.lower() for headline in told]
    told += [cause.message.lower() for cause in getattr(result, "causes", ())]
    for check in checks_to_show(result):
        is_told = check.message.lower() in told
        told += [check.message.lower()] * (check.verdict == "inconclusive")
        message = "see above" if is_told else check.message.replace("\n", "\n" + " " * 28)
        yield f"{check.verdict:<12}  {check.name:<11} {message}"


def _search_lines(result: SearchResult) -> Iterator[str]:
    if result.coverage:
        yield "Covered:"
        yield from (f"{c.covered:>5} of {c.planned:<5} {c.family}" for c in result.coverage)
    if left := result.plans_planned - result.plans_tried:
        yield f"Not covered: {plural(left, 'plan')}."
    yield from result.notes


def _fault_lines(result: Result) -> Iterator[str]:
    if len(result.faults) > _FAULTS_LISTED:
        yield from _stalls_by_kind(result.faults)
    else:
        yield from (f"Fault: {in_words(fault)}: {aftermath(fault)}" for fault in result.faults)
    if result.faults and result.goodput is not None:
        yield f"Goodput: {result.goodput:.0%}"


def _stalls_by_kind(faults: Sequence[FaultResult]) -> list[str]:
    lines = [f"{'Fault':<17} {'Struck':>10}  Median stall  Longest"]
    for kind in sorted({fault.kind for fault in faults}):
        alike = [fault for fault in faults if fault.kind == kind]
        struck = f"{sum(fault.fired for fault in alike)} of {len(alike)}"
        stalls = [
            fault.stall_s for fault in alike if fault.stall_s and not fault.traits.stops_nothing
        ]
        times = f"{statistics.median(stalls):12.2f} s {max(stalls):6.2f} s" if stalls else ""
        lines.append(f"{kind:<17} {struck:>10}{times}")
    return lines
