"""From the plans that show one problem to the causes that a result lists."""

from collections.abc import Iterator, Sequence

from unscathed.comparison.causes.advice import advice_for, advice_for_variable
from unscathed.comparison.checks.protocol import Finding
from unscathed.comparison.verdicts.proofs import Proof, in_the_jobs_folder, proof_of
from unscathed.comparison.verdicts.stored_check import Tried
from unscathed.core.record.result import Cause

Group = Sequence[tuple[Tried, Finding]]
"""The smallest plan first."""


def causes_of(groups: Sequence[Group]) -> tuple[Cause, ...]:
    """One variable may be the cause of several problems, and is listed once."""
    causes: dict[object, Cause] = {}
    for group in groups:
        for key, cause in _of_group(group):
            plans = cause.plans + (causes[key].plans if key in causes else 0)
            causes[key] = causes.get(key, cause).model_copy(update={"plans": plans})
    return tuple(causes.values())


def _of_group(group: Group) -> Iterator[tuple[object, Cause]]:
    count = max(sum(one.plan.is_counted for one, _ in group), 1)
    proofs = ((one, problem, proof_of(one.run)) for one, problem in group)
    tried, problem, proof = next((found for found in proofs if found[2]), (*group[0], None))
    seen = _cause(tried, problem, count)
    if not proof or not proof.causes:
        yield problem.cause, seen
        return
    is_explained = any(is_proved for _, is_proved in proof.causes.values())
    parts = [suspect.part for suspect, _ in proof.causes.values()]
    if not is_explained and (not seen.divergence or seen.divergence.part not in parts):
        yield problem.cause, seen
    yield from _of_variables(seen, proof)
    if (rest := proof.remainder) and rest.verdict == "fail":
        yield rest.cause, _cause(tried, rest, count)


def _of_variables(seen: Cause, proof: Proof) -> Iterator[tuple[object, Cause]]:
    """The one that is of the first divergence's part comes first, and keeps that."""
    at = seen.divergence
    in_order = sorted(proof.causes.items(), key=lambda item: not at or item[1][0].part != at.part)
    for number, (name, (suspect, is_proved)) in enumerate(in_order):
        facts = {"name": name, "detail": suspect.description, "is_proved": is_proved}
        facts |= {"file": suspect.file or None, "line": suspect.line or None}
        if number or not at or at.part != suspect.part or at.part in ("other", "rng"):
            part = suspect.part if suspect.part != "scaler" else "other"
            what = {"part": part, "name": name, "description": _without(name, suspect.description)}
            facts["divergence"] = at and at.model_copy(update=what)
            facts["message"] = f"{at.context if at else 'after the resume'}: {suspect.description}"
            facts["advice"] = advice_for_variable(name, suspect.part)
        yield name, seen.model_copy(update=facts)


def _without(name: str, description: str) -> str:
    rest = description.removeprefix(name)
    return rest.strip() if rest.startswith(" ") else f"is not restored: {description}"


def _cause(tried: Tried, problem: Finding, count: int) -> Cause:
    run, at = tried.run, problem.divergence
    crash = run.trial.bad_end if problem.kind == "crashed" else None
    return Cause(
        check=problem.check,
        message=problem.message,
        divergence=at and at.model_copy(update={"phase": str(run.number)}),
        plan=run.number,
        faults=str(tried.plan),
        specs=tuple(map(str, tried.plan.faults)),
        folder=f"target/{run.number}",
        plans=count,
        advice=advice_for(problem.check, problem.kind, at, run) * (problem.verdict == "fail"),
        file=in_the_jobs_folder(crash.file, run) if crash and crash.file else None,
        line=crash.line if crash else None,
    )
