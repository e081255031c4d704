"""`files`: an unmodified job's checkpoints, results and logs are those of the baseline."""

from unscathed.comparison.checks.files.kept_files import KeptFiles
from unscathed.comparison.checks.files.log_rows import check_rows
from unscathed.comparison.checks.protocol import Check, Finding, Findings, note
from unscathed.comparison.history.inferred.run import InferredRun


def files(run: InferredRun) -> Findings:
    kept = KeptFiles(run)
    if run.trial.has_rejoined or run.has_overrun:
        # It did not end where the baseline does.
        yield from filter(None, () if run.is_resized else kept.of_checkpoints())
        yield from (f for f in check_rows(run.expected.files, kept.files) if f.verdict != "note")
    else:
        yield from filter(None, kept.absences() if run.is_resized else kept.findings())
        yield from check_rows(run.expected.files, kept.files)
    if run.is_resized:
        yield Finding("skipped", "what a resized job writes is not the baseline's, bit for bit")
    yield from map(note, kept.notes)
    return (
        f"each file {'is within the noise of' if run.expected.noise else 'equals'} the baseline's"
    )


CHECK = Check("files", 80, inferred=files)
