"""Why a verdict is what it is, in the words that the terminal and the report share."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unscathed.core.record.plan import OPTIONS_FILE
from unscathed.core.record.result import (
    NOT_REACHED,
    WORST_FIRST,
    Cause,
    CheckResult,
    Divergence,
    FaultResult,
    Result,
    SearchResult,
)
from unscathed.core.text import plural

_PART_NAMES = {"lr": "learning rate", "rng": "RNG", "other": "other state"}


@dataclass(frozen=True)
class Reason:
    headline: str
    # A part, a name and what is wrong with it.
    tensor: tuple[str, str, str] | None = None
    lines: Sequence[str] = ()
    # The command that shows it again, and the folder that it takes, within the run's own.
    command: str = ""
    folder: str = "."


def reasons_for(result: Result, folder: Path) -> list[Reason]:
    if result.verdict == "pass":
        held = {check.name: check.message for check in result.checks if check.verdict == "pass"}
        telling = (held[n] for n in ("explored", "straggler", "state", "replicas") if n in held)
        headline = _sentence(next(telling, held.get("resize", "every check that applies holds")))
        resized = f"After a resize, {held.get('resize')}"
        return [Reason(headline, lines=[resized] * ("resize" in held and "state" in held))]
    if isinstance(result, SearchResult) and result.causes:
        return [_of_cause(result, cause) for cause in result.causes]
    blamed = [check.message for check in result.checks if check.verdict == result.verdict]
    message = blamed[0] if blamed else "the plan asks for no check, so nothing is proven"
    reason = _reason(result, result.first_divergence, message)
    if result.scenario == "check":
        return [reason]
    return [replace(reason, command="replay" if (folder / OPTIONS_FILE).exists() else "verify")]


def aftermath(fault: FaultResult) -> str:
    if not fault.fired:
        return "never struck"
    if fault.traits.stops_nothing:
        return fault.effect or "struck"
    if fault.stall_s is None:
        return "no step committed after it"
    heal = "" if fault.heal_s is None else f", healed in {fault.heal_s:.2f} s"
    return f"stalled {fault.stall_s:.2f} s{heal}"


def checks_to_show(result: Result) -> list[CheckResult]:
    made = (check for check in result.checks if check.message != NOT_REACHED)
    return sorted(made, key=lambda check: WORST_FIRST.index(check.verdict))


def _of_cause(result: SearchResult, cause: Cause) -> Reason:
    reason = _reason(result, cause.divergence, cause.message)
    seen = f"Seen in {cause.plans} of {plural(result.plans_tried, 'plan')}"
    advice = [f"What to change: {cause.advice}"] if cause.advice else []
    lines = [
        *reason.lines,
        *_certainty(result, cause),
        *advice,
        f"{seen}. The smallest: {cause.faults}",
    ]
    if cause.specs:
        lines.append(f"As flags: {shlex.join(f'--fault={spec}' for spec in cause.specs)}")
    return replace(reason, lines=lines, command="replay", folder=cause.folder)


def _certainty(result: SearchResult, cause: Cause) -> list[str]:
    place = f" ({cause.file}:{cause.line})" if cause.file else ""
    if cause.is_proved:
        others = " and the other proved causes" * (sum(c.is_proved for c in result.causes) > 1)
        return [
            f"Cause, proved: `{cause.name}`{place}. With it{others} put right, the run is equal."
        ]
    if cause.name:
        return [f"Cause, a guess: `{cause.name}`{place}, as {cause.detail}"]
    is_named = cause.divergence and cause.check == "state" and result.scenario == "check"
    return ["That this is the cause is a guess."] if is_named else []


def _reason(result: Result, at: Divergence | None, message: str) -> Reason:
    if at is None:
        first, *rest = message.split("\n")
        return Reason(_sentence(first), lines=rest)
    # A job file calls a cell a replica, and most jobs have only one.
    cell = (
        f"replica {at.cell} " * bool(at.cell) if result.scenario == "check" else f"cell {at.cell} "
    )
    where = [f"step {at.step}", f"{cell}rank {at.rank}", at.context]
    equal = ", ".join(_PART_NAMES.get(part, part) for part in at.equal)
    return Reason(
        f"First divergence: {', '.join(filter(None, where))}",
        (_PART_NAMES.get(at.part, at.part), at.name, at.description),
        [f"Equal at that point: {equal}"] if equal else [],
    )


def _sentence(text: str) -> str:
    """With a capital, unless it begins with a name such as target/phase_a."""
    return text[:1].upper() + text[1:] if text.partition(" ")[0].rstrip(",:").isalpha() else text
