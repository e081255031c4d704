"""A result in words: the verdict, then its cause, then the rest."""

import shlex
import statistics
from collections.abc import Sequence
from pathlib import Path

from unscathed.core.record.exploration import EXPLORATION_FILE, Exploration, ExplorationResult
from unscathed.core.record.result import Divergence, FaultResult, Result
from unscathed.harness.results.report_file import mention
from unscathed.harness.search.exploring.outcome import coverage_lines, smallest_plan

PART_NAMES = {"lr": "learning rate", "rng": "RNG", "other": "other state"}
WORST_FIRST = ("fail", "inconclusive", "pass", "skipped")
_FAULTS_LISTED = 12


def summarize(result: Result, folder: Path, *, replayable: bool) -> str:
    lines = [f"{result.verdict.upper()}  {result.scenario}  {result.mode}"]
    path = shlex.quote(str(folder))
    if result.first_divergence:
        lines += _divergence(result.first_divergence)
    covered: list[str] = []
    if isinstance(result, ExplorationResult):
        exploration = Exploration.load(folder / EXPLORATION_FILE)
        lines += [f"  {line}" for line in smallest_plan(exploration)]
        covered = [f"  {line}" for line in coverage_lines(result, exploration)]
        if result.verdict == "pass":
            lines += [f"  No plan broke it: {result.checks[-1].message}.", "", *covered]
            return "\n".join([*lines, f"  Contract: {result.contract}", *mention(result, folder)])
    if result.verdict != "pass":
        again = (
            f"Replay: unscathed replay {path}"
            if replayable
            else f"Judge again: unscathed verify {path}"
        )
        lines += [f"  {again}", ""]
    causes: dict[str, str] = {}
    for check in sorted(result.checks, key=lambda check: WORST_FIRST.index(check.verdict)):
        first = causes.setdefault(check.message, check.name)
        repeated = first != check.name and check.verdict == "inconclusive"
        message = f"as for {first}" if repeated else check.message.replace("\n", "\n" + " " * 28)
        lines.append(f"  {check.verdict:<12}  {check.name:<11} {message}")
    lines.append("")
    if len(result.faults) > _FAULTS_LISTED:
        lines += _stalls_by_kind(result.faults)
    else:
        lines += [f"  Fault: {fault}: {aftermath(fault)}" for fault in result.faults]
    if result.faults and result.goodput is not None and not covered:
        lines.append(f"  Goodput: {result.goodput:.0%}")
    lines += covered
    step = "" if result.step_s is None else f"; an ordinary step takes {result.step_s:.2g} s"
    return "\n".join([*lines, f"  Contract: {result.contract}{step}", *mention(result, folder)])


def _divergence(at: Divergence) -> list[str]:
    where = f"step {at.step}, cell {at.cell} rank {at.rank}"
    lines = [
        f"  First divergence: {', '.join(filter(None, [where, at.context]))}",
        f"  {at.part}  {at.name}  {at.description}",
    ]
    if at.equal:
        lines.append(f"  Equal at that point: {', '.join(PART_NAMES.get(p, p) for p in at.equal)}")
    return lines


def aftermath(fault: FaultResult) -> str:
    if not fault.fired:
        return "never struck"
    if fault.stops_nothing:
        return fault.effect or "struck"
    if fault.stall_s is None:
        return "no step committed after it"
    heal = "" if fault.heal_s is None else f", healed in {fault.heal_s:.2f} s"
    return f"stalled {fault.stall_s:.2f} s{heal}"


def _stalls_by_kind(faults: Sequence[FaultResult]) -> list[str]:
    lines = [f"  {'Fault':<17} {'Struck':>10}  Median stall  Longest"]
    for kind in sorted({fault.kind for fault in faults}):
        alike = [fault for fault in faults if fault.kind == kind]
        struck = f"{sum(fault.fired for fault in alike)} of {len(alike)}"
        stalls = [fault.stall_s for fault in alike if fault.stall_s and not fault.stops_nothing]
        times = f"{statistics.median(stalls):12.2f} s {max(stalls):6.2f} s" if stalls else ""
        lines.append(f"  {kind:<17} {struck:>10}{times}")
    return lines
