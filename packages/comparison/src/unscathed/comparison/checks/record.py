"""`record`: every phase ran to its end, no event is lost, and dumps match their digests."""

from collections.abc import Generator

from unscathed.comparison.checks.protocol import (
    ALL_CONTRACTS,
    Check,
    Finding,
    Findings,
    unproven,
    wrong,
)
from unscathed.comparison.history.dumps import Dump
from unscathed.comparison.history.phases import PhaseRecord
from unscathed.comparison.history.run import StoredRun
from unscathed.core.errors import UnreadableError
from unscathed.core.record.events import Evidence
from unscathed.core.text import plural


def record(run: StoredRun) -> Findings:
    tensors = 0
    for phase in run.phases:
        if phase.hole or phase.end is None:
            yield unproven(phase.hole or f"{phase} has not been run")
        elif phase.end.outcome != "finished":
            yield unproven(f"{phase}: {phase.end.message}")
        for evidence in phase.of_type(Evidence):
            if evidence.dump or phase.plan.dumps(evidence.step):
                tensors += yield from _check_dump(phase, evidence)
    dumps = f", and {plural(tensors, 'dumped tensor')} match their digests" if tensors else ""
    return f"no event is lost{dumps}"


def _check_dump(phase: PhaseRecord, evidence: Evidence) -> Generator[Finding, None, int]:
    entries = [e for e in evidence.entries if e.digest and phase.plan.dumps_size(e.shape)]
    where = f"{phase}, step {evidence.step}, cell {evidence.cell} rank {evidence.rank}"
    if evidence.dump is None:
        if entries:
            yield unproven(f"{where}: the plan asks for a dump, and there is none")
        return 0
    try:
        dump = Dump(phase.folder / evidence.dump)
        for entry in entries:
            if dump.tensor(entry).digest != entry.digest:
                yield wrong(
                    f"{where}: {entry.part} {entry.name} in {evidence.dump} "
                    "does not match its recorded digest"
                )
    except UnreadableError as error:
        yield unproven(f"{where}: {error}")
    return len(entries)


CHECK = Check("record", 0, record, record, contracts=ALL_CONTRACTS, needs_steps=False)
