"""Proving causes. The plan is run again with some of what its resume got wrong put right.

A cause is proved if the run is equal with it and the others put right, and is not without it.
"""

import itertools
import os
from typing import NamedTuple

from unscathed.comparison.checks.protocol import ERASED, STALE, Finding
from unscathed.comparison.history.inferred.processes import Suspect
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.verdicts.plans import judge_once
from unscathed.core.record.search import REPAIRED

# If one of these is wrong as a job resumes, that is a bug whether it can be proved or not.
_SURE_PARTS = ("weights", "optimizer", "scheduler", "scaler")


class Repaired(NamedTuple):
    """One run of a plan."""

    # What differed as it resumed, and which of that was put right.
    suspects: dict[str, Suspect]
    names: frozenset[str]
    problem: Finding | None

    @classmethod
    def of(cls, run: InferredRun) -> "Repaired":
        last = run.trial.starts[-1].values() if run.trial.starts else ()
        resumed = [p for p in run.trial.processes if p.generation == len(run.trial.faults)] or last
        suspects = {name: s for p in reversed(list(resumed)) for name, s in p.suspects.items()}
        names = frozenset(name for p in resumed for name in p.repaired if name in suspects)
        return cls(suspects, names, judge_once(run).problem)

    @property
    def progress(self) -> int:
        """2 if it passes, 1 if only its files are wrong, and 0 if it trains otherwise."""
        if self.problem is None:
            return 2
        return int(self.problem.check in ("files", "verify"))


class Proof(NamedTuple):
    # Each with whether it is proved.
    causes: dict[str, tuple[Suspect, bool]]
    # What is still wrong with all of them put right.
    remainder: Finding | None


def can_be_proved(run: InferredRun, problem: Finding) -> bool:
    is_of_state = problem.check in ("state", "files", "verify") or problem.kind in ("early", "late")
    if not is_of_state or problem.kind in (STALE, ERASED) or run.plan.contract != "exact":
        return False
    last = run.segments[-1]
    was_restarted = len(run.segments) > 1 and not any(p.goes_on for p in last.start.values())
    is_midway = 0 < last.position < run.expected.baseline.updates
    return was_restarted and is_midway and not (last.is_resized or last.warm_up)


def proof_of(run: InferredRun) -> Proof | None:
    """None if none was tried."""
    controls = (run.control(REPAIRED.format(number)) for number in itertools.count(1))
    tries = [Repaired.of(control) for control in itertools.takewhile(bool, controls) if control]
    if not tries:
        return None
    everything, nothing = tries[0], Repaired.of(run)
    causes = {name: (_placed(s, run), False) for name, s in everything.suspects.items()}
    if everything.progress <= nothing.progress:
        sure = {name: cause for name, cause in causes.items() if cause[0].part in _SURE_PARTS}
        return Proof(sure, everything.problem if everything.names else None)
    enough = [one.names for one in tries if one.progress >= everything.progress]
    too_few = [one.names for one in (nothing, *tries) if one.progress < everything.progress]
    needed = min(enough, key=len)
    return Proof(
        {
            name: (suspect, any(name not in few and needed - {name} <= few for few in too_few))
            for name, (suspect, _) in causes.items()
            if name in needed
        },
        everything.problem,
    )


def in_the_jobs_folder(file: str, run: InferredRun) -> str:
    return os.path.relpath(os.path.join(folder := run.expected.job.folder, file), folder)


def _placed(suspect: Suspect, run: InferredRun) -> Suspect:
    return suspect._replace(file=suspect.file and in_the_jobs_folder(suspect.file, run))
