"""Faults in words, for summaries and reports."""

from unscathed.core.faults.fault import FILE_OPS, Fault


def in_words(*faults: Fault) -> str:
    """Such as "kill after the update of step 2, then torn write while writing last.pt"."""
    return ", then ".join(map(_one, faults))


def _one(fault: Fault) -> str:
    if fault.is_action:
        return f"{fault.kind} {fault.cell} at the end of step {fault.step}"
    if fault.counts_updates:
        what = "SIGTERM" if fault.traits.is_graceful else fault.kind.replace("_", " ")
        places = (("replica", fault.cell), ("rank", fault.rank))
        who = " ".join(f"{name} {number}" for name, number in places if number)
        return f"{what}{who and f' of {who}'} {_observed_moment(fault)}"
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


def _observed_moment(fault: Fault) -> str:
    if fault.op:
        change = f"{'before' if fault.size is None else 'while'} {FILE_OPS[fault.op]} {fault.path}"
        return f"{change}, ahead of step {fault.step + 1}"
    usual = {"step_start": "at the start", "optimizer_step": "after the update"}
    moment = None if fault.named else usual.get(fault.point)
    return f"{moment or f'at the point {fault.point!r}'} of step {fault.step}"
