"""Whether the steps of a run with no fault can be inferred, so that it can be a baseline."""

from unscathed.comparison.history.inferred.trial import Trial
from unscathed.comparison.history.inferred.values import UNREADABLE, name_of, of_part

_NO_STEP = (
    "no step was observed. A step is a call of a torch.optim optimizer's step(), in Python 3.10 "
    "or newer. A hand-written update, `python -I` or a wrapper that replaces PYTHONPATH hides it"
)


def why_unusable(trial: Trial) -> str | None:
    """Why a run with no fault cannot serve as a baseline."""
    if trial.log.outside.error:
        return trial.error
    if launch := trial.bad_end:
        if trial.not_emulated:
            return f"{trial.not_emulated[-1]}. With no fault, the job {launch.message}"
        if launch.outcome == "timeout":
            return f"with no fault, the job {launch.message}. Shorten it, or raise --budget"
        return f"with no fault, the job {launch.message}"
    if trial.error:
        return trial.error
    if not trial.training:
        return _NO_STEP
    if len(trial.starts) > 1:
        return (
            "with no fault, two processes trained as the same rank. Check each stage of the job on "
            "its own, or give each process its RANK"
        )
    world = trial.training[0].updates[0].world or 0
    if len(trial.training) < world and len({process.rank for process in trial.processes}) < world:
        return f"only {len(trial.training)} of the job's {world} ranks were observed"
    for process in trial.training:
        first, last = process.updates[0].state, (process.final or process.updates[-1]).state
        weights = of_part(first, "weights")
        # A frozen weight that cannot be read still shows in the gradients.
        trained = (key for key in weights if f"gradients/{name_of(key)}" in first)
        if unread := [key for key in trained if first[key] == UNREADABLE]:
            return f"the probe could not read {unread[0]}"
        if not all(update.finite for update in process.updates):
            return (
                "with no fault, the weights became NaN or infinite, which would hide any difference"
            )
        states = [*(update.state for update in process.updates), last]
        if all(state.get(key, first[key]) == first[key] for state in states for key in weights):
            return "with no fault, the weights never moved"
    return None
