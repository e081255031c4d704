"""The top of the page: why the verdict is what it is."""

from collections.abc import Sequence
from dataclasses import dataclass

from unscathed.core.record.result import Divergence, Result
from unscathed.core.record.search import SearchResult
from unscathed.core.text import plural
from unscathed.harness.results.summary import PART_NAMES


@dataclass(frozen=True)
class Reason:
    headline: str
    # A part, a name and what is wrong with it.
    tensor: tuple[str, str, str] | None = None
    lines: Sequence[str] = ()
    command: str = ""


def reasons(result: Result, *, replayable: bool) -> list[Reason]:
    if result.verdict == "pass":
        return [_why_it_passed(result)]
    if isinstance(result, SearchResult) and result.causes:
        return [
            _reason(
                cause.divergence,
                cause.message,
                "replica",
                f"unscathed replay target/{cause.plan}",
                f"Seen in {cause.plans} of {plural(result.plans_tried, 'plan')}. "
                f"The smallest: {cause.faults}",
            )
            for cause in result.causes
        ]
    command = f"unscathed {'replay' if replayable else 'verify'} ."
    blamed = [check for check in result.checks if check.verdict == result.verdict]
    message = blamed[0].message if blamed else "the plan asks for no check, so nothing is proven"
    return [_reason(result.first_divergence, message, "cell", command)]


def figures(result: Result) -> list[tuple[str, str]]:
    found = [("Contract", str(result.contract))]
    if (tried := getattr(result, "plans_tried", None)) is not None:
        untried = len(getattr(result, "untried", ()))
        of_all = f" of {tried + untried:,}" if untried else ""
        return [*found, ("Plans tried", f"{tried:,}{of_all}")]
    if result.faults:
        struck = sum(fault.fired for fault in result.faults)
        found.append(("Faults struck", f"{struck:,} of {len(result.faults):,}"))
    if result.step_s is not None:
        found.append(("Ordinary step", f"{result.step_s:.2g} s"))
    if stalls := [f.stall_s for f in result.faults if f.stall_s and not f.stops_nothing]:
        found.append(("Longest stall", f"{max(stalls):.2f} s"))
    if result.faults and result.goodput is not None:
        found.append(("Goodput", f"{result.goodput:.0%}"))
    return found


def _why_it_passed(result: Result) -> Reason:
    held = {check.name: check.message for check in result.checks if check.verdict == "pass"}
    telling = (
        held[name] for name in ("explored", "straggler", "state", "replicas") if name in held
    )
    return Reason(_sentence(next(telling, "every check that applies holds")))


def _reason(at: Divergence | None, message: str, unit: str, command: str, *lines: str) -> Reason:
    if at is None:
        first, *rest = message.split("\n")
        return Reason(_sentence(first), None, [*rest, *lines], command)
    where = f"{unit} {at.cell} " * bool(at.cell or unit == "cell") + f"rank {at.rank}"
    headline = ", ".join(filter(None, [f"First divergence: step {at.step}", where, at.context]))
    if at.equal:
        equal = ", ".join(PART_NAMES.get(part, part) for part in at.equal)
        lines = (f"Equal at that point: {equal}", *lines)
    return Reason(
        headline, (PART_NAMES.get(at.part, at.part), at.name, at.description), lines, command
    )


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
