"""The harness's side of guarding: telling the reapers of a run, and undoing it at its end."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unscathed.core.probe_config import CONFIG_FILE, ProbeConfig
from unscathed.core.record.search import OutsideFiles
from unscathed.execution.guarding.caches import cache_folders
from unscathed.execution.guarding.settings import CURRENT_RUN, RECORDING, RunSettings
from unscathed.execution.guarding.undo_log import UndoLog
from unscathed.execution.nodes.fleet import Fleet

KEPT_FOLDER = "kept"
"""In a run's folder, until that is digested: the files that the job has replaced or removed."""


@contextlib.contextmanager
def guarded_run(
    config: ProbeConfig,
    env: Mapping[str, str],
    fleet: Fleet | None,
    *,
    forgets_saves: bool,
    is_first: bool,
) -> Iterator[UndoLog]:
    """All of the job's processes must be dead when the block ends.

    With `forgets_saves`, a restart finds nothing of what training has written outside {out}.
    """
    folder, shared = Path(config.folder), Path(config.shared)
    scratch = shared.parent
    ours = [folder / "events", folder / "dumps", scratch]
    unguarded = [*map(str, ours), *cache_folders({**os.environ, **env})]
    RunSettings(str(folder / KEPT_FOLDER), unguarded, forgets_saves).store(config.shared)
    config.store(shared / CONFIG_FILE)
    with contextlib.closing(UndoLog(str(shared))) as log:
        (scratch / CURRENT_RUN).symlink_to(shared)
        try:
            yield log
        finally:
            # In a thread, where Ctrl-C cannot stop it halfway.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(_undo, log, config.shared, fleet, is_first).result()
            (scratch / CURRENT_RUN).unlink()


@contextlib.contextmanager
def guarded_recording(folder: Path, scratch: Path) -> Iterator[None]:
    """The folder of the crash states is removed at the end, by a reaper if we have died."""
    (scratch / RECORDING).symlink_to(folder)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        (scratch / RECORDING).unlink()


def _undo(log: UndoLog, shared: str, fleet: Fleet | None, keep_data_set: bool) -> None:
    log.undo(keep_data_set)
    for machine in fleet.undo_elsewhere(shared, keep_data_set) if fleet else ():
        with contextlib.closing(UndoLog(shared, machine)) as other:
            log.add_findings_of(other)


def outside_files(log: UndoLog, mask: Callable[[str], str]) -> OutsideFiles:
    return OutsideFiles(
        read_back=tuple(sorted(map(mask, log.read_back))),
        resumed_from=tuple(sorted(map(mask, log.resumed_from))),
        left_alone={mask(path): kept and mask(kept) for path, kept in log.left_alone.items()},
        error=log.error and mask(log.error),
    )
