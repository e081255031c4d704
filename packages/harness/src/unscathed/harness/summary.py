"""A result in words: the verdict, then its cause, then the rest."""

import shlex
from pathlib import Path

from unscathed.core.record.result import Divergence, FaultResult, Result

_PART_NAMES = {"lr": "learning rate", "rng": "RNG", "other": "other state"}
_ORDER = ("fail", "inconclusive", "pass", "skipped")


def summarize(result: Result, folder: Path, *, replayable: bool) -> str:
    lines = [f"{result.verdict.upper()}  {result.scenario}  {result.mode}"]
    path = shlex.quote(str(folder))
    if result.first_divergence:
        lines += _divergence(result.first_divergence)
    if result.verdict != "pass":
        again = (
            f"Replay: unscathed replay {path}"
            if replayable
            else f"Judge again: unscathed verify {path}"
        )
        lines += [f"  {again}", ""]
    causes: dict[str, str] = {}
    for check in sorted(result.checks, key=lambda check: _ORDER.index(check.verdict)):
        first = causes.setdefault(check.message, check.name)
        repeated = first != check.name and check.verdict == "inconclusive"
        message = f"as for {first}" if repeated else check.message.replace("\n", "\n" + " " * 28)
        lines.append(f"  {check.verdict:<12}  {check.name:<11} {message}")
    lines.append("")
    lines += [f"  Fault: {_fault(fault)}" for fault in result.faults]
    step = "" if result.step_s is None else f"; an ordinary step takes {result.step_s:.2g} s"
    return "\n".join([*lines, f"  Contract: {result.contract}{step}", f"  Evidence: {folder}"])


def _divergence(at: Divergence) -> list[str]:
    where = f"step {at.step}, cell {at.cell} rank {at.rank}"
    lines = [
        f"  First divergence: {', '.join(filter(None, [where, at.context]))}",
        f"  {at.part}  {at.name}  {at.description}",
    ]
    if at.equal:
        lines.append(f"  Equal at that point: {', '.join(_PART_NAMES.get(p, p) for p in at.equal)}")
    return lines


def _fault(fault: FaultResult) -> str:
    if not fault.fired:
        return f"{fault}: never struck"
    if fault.stall_s is None:
        return f"{fault}: no step committed after it"
    heal = "" if fault.heal_s is None else f", healed in {fault.heal_s:.2f} s"
    return f"{fault}: stalled {fault.stall_s:.2f} s{heal}"
