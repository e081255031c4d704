"""`rejoined`: a plan that was ended early had nothing left to show.

Its state was the baseline's at a save after its resume. What else it held, and what was in {out},
was as in a plan that resumed from the same checkpoint and ran to its end.
"""

from collections.abc import Iterator

from unscathed.comparison.checks.protocol import Check, Finding, Findings, unproven
from unscathed.comparison.history.inferred.baseline import Baseline
from unscathed.comparison.history.inferred.processes import ProcessRecord
from unscathed.comparison.history.inferred.run import InferredRun
from unscathed.comparison.history.inferred.trial import Trial


def rejoined(run: InferredRun) -> Findings:
    trial, baseline = run.trial, run.expected.baseline
    if not trial.has_rejoined:
        yield Finding("skipped", "the job ran to its end")
    elif not (witness := _witness_of(run)) or not is_witness(witness, trial, baseline):
        yield unproven("the job was ended early, and no other plan shows how it would have gone on")
    return "it was ended at its next save, where it was just like a plan that ran to its end"


def _witness_of(run: InferredRun) -> Trial | None:
    number, known = run.trial.log.witness, run.expected.witnesses
    if number is not None and number not in known:
        known[number] = Trial(run.folder.parent / str(number), like=run.expected.baseline.second)
    return None if number is None else known[number]


def is_witness(whole: Trial, early: Trial, baseline: Baseline) -> bool:
    if whole.has_rejoined or whole.bad_end or not (whole.starts and early.starts):
        return False
    theirs, ours = whole.starts[-1], early.starts[-1]
    return theirs.keys() == ours.keys() == baseline.processes.keys() and all(
        process.rejoined_at is not None
        and list(_facts(process, process.rejoined_at, baseline))
        == list(_facts(theirs[place], process.rejoined_at, baseline))
        for place, process in ours.items()
    )


def _facts(process: ProcessRecord, made: int, baseline: Baseline) -> Iterator[object]:
    """What decides how it goes on, once it has made so many updates."""
    yield process.listings.get(made, process)
    yield process.reads
    for update in process.updates[:1] + process.updates[made - 1 : made]:
        yield update.state
        yield {key: clue for key, clue in update.clues.items() if key not in baseline.varying_clues}


CHECK = Check("rejoined", 85, inferred=rejoined, is_standard=False, is_always_listed=False)
