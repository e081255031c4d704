"""Faults in words, for summaries and reports."""

from unscathed.core.faults.fault import LOSSES, Fault
from unscathed.core.faults.points import FILE_OPS, HEAL_POINTS
from unscathed.core.text import plural

_NAMES = {"io_error": "I/O error", "nan": "NaN", "damage": "kill"}


def in_words(*faults: Fault) -> str:
    """Such as "kill after the update of step 2, then torn write while writing last.pt"."""
    return ", then ".join(map(_one, faults))


def _one(fault: Fault) -> str:
    if fault.is_action:
        return f"{fault.kind} {fault.cell} at the end of step {fault.step}"
    if fault.counts_updates:
        return f"{_observed_fault(fault)} {_observed_moment(fault)}{_aftermath(fault)}"
    when = f"step {fault.step}{f', attempt {fault.attempt}' * bool(fault.attempt)}, {fault.point}"
    if fault.delay is not None:
        when = f"{'a random time' if fault.delay == 'random' else f'{fault.delay} s'} after {when}"
    if fault.traits.strikes_the_job or fault.traits.strikes_a_save:
        return f"{fault.kind} at {when}"
    what = f"{fault.factor:g}x slowdown" if fault.factor else "waking " * fault.wake + fault.kind
    who = (
        f"cell {fault.cell} rank {fault.rank}" if fault.engine is None else f"engine {fault.engine}"
    )
    return f"{what} of {who} at {when}"


def _observed_fault(fault: Fault) -> str:
    kind = fault.traits
    what = _NAMES.get(fault.kind, fault.kind.replace("_", " "))
    if kind.victim == "node":
        lasting = f" for {fault.seconds} s" if fault.seconds else " for good" * kind.cuts_off
        whose = f"replica {fault.cell}" if fault.cell else f"rank {fault.rank}"
        return f"{'partition' if kind.cuts_off else 'loss'} of the node of {whose}{lasting}"
    if fault.to:
        return f"{what} to {plural(fault.to, 'rank')}"
    if kind.is_graceful and kind.signal:
        what = kind.signal.name
    if kind.is_graceful and not fault.reaches_all_ranks:
        return f"{what} to rank {fault.rank} first"
    if fault.ranks == "all" and not fault.op:
        return f"{what} of all ranks"
    places = (("replica", fault.cell), ("rank", fault.rank))
    who = " ".join(f"{name} {number}" for name, number in places if number)
    others = " and all others" * (fault.ranks == "all")
    who = who or "rank 0" * bool(others or fault.ranks)
    return f"{'time-out' if fault.timeout else what}{who and f' of {who}'}{others}"


def _aftermath(fault: Fault) -> str:
    if fault.loss:
        return f", which {LOSSES[fault.loss]}"
    if fault.traits.spoils_files and not fault.op and fault.path:
        return f", and damage to {fault.path}"
    if fault.cut and fault.traits.is_catchable:
        return f", and a kill inside write {(fault.writes or 0) + 1} of the save that follows"
    return ", and a kill before it ends" * fault.cut


def _observed_moment(fault: Fault) -> str:
    if fault.op:
        is_during = fault.traits.strikes_a_save and fault.op != "rename"
        change = f"{'while' if is_during else 'before'} {FILE_OPS[fault.op]} {fault.path}"
        if fault.updates == 0 and fault.step >= 0:
            return f"{change} in the resume"
        return f"{change}, ahead of step {fault.step + 1}"
    usual = {
        "step_start": "at the start",
        "backward": "in the backward pass",
        "before_allreduce": "before the backward pass",
        "optimizer_step": "after the update",
    }
    if fault.point in HEAL_POINTS and not fault.named:
        return "in its heal" if fault.point == "heal_receive" else "while it is the donor of a heal"
    moment = None if fault.named else usual.get(fault.point)
    return f"{moment or f'at the point {fault.point!r}'} of step {fault.step}"
