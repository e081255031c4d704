"""The files that a job leaves behind. They may hold state that the probe missed."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path

from unscathed.comparison.formats.reading import read
from unscathed.comparison.formats.sources import reading_files
from unscathed.comparison.formats.tensor import Tensor
from unscathed.comparison.trials.baseline import Baseline
from unscathed.comparison.trials.findings import Flaw, diverged, divergence_at
from unscathed.comparison.trials.saves import template
from unscathed.comparison.trials.trial import Trial
from unscathed.comparison.trials.values import differing_in_both
from unscathed.core.errors import UnreadableError

Digests = dict[str, dict[str, str] | None]


def written_paths(baseline: Baseline, since: int = 0) -> list[str]:
    paths = set()
    for save in baseline.file_changes:
        for _, event in save.events if save.position >= since else ():
            path = Path(event.path)
            if event.op in ("write", "rename"):
                is_shard = path.suffix == ".distcp" or path.name == ".metadata"
                paths.add(str(path.parent if is_shard else path))
    return sorted(paths)


def digest_files(out: Path, paths: Iterable[str], mask: Callable[[str], str]) -> Digests:
    """`paths` are as the record has them, with any secret masked."""
    there = {mask(str(path.relative_to(out))): path for path in (out, *out.rglob("*"))}
    return {path: _digests(there[path], mask) for path in paths if path in there}


def _digests(path: Path, mask: Callable[[str], str]) -> dict[str, str] | None:
    try:
        with reading_files():
            entries = read(str(path)).entries
            tensors = {e.name: e.item for e in entries if isinstance(e.item, Tensor)}
            # A scalar or a log of numbers is as likely a running loss as it is state.
            return {
                f"other/{mask(name)}": f"{tensor.dtype}{list(tensor.shape)} {tensor.digest}"
                for name, tensor in tensors.items()
                if "float" in tensor.dtype and tensor.shape
            }
    except UnreadableError:
        return None


def check_files(
    baseline: Baseline, trial: Trial, read_back: Collection[str], exactly: bool
) -> Flaw | None:
    """An earlier file is compared if it is a result, such as the best model, and no checkpoint."""
    final = set(written_paths(baseline, since=baseline.updates))
    # A fault inside a save may rightly leave such a file behind the checkpoint.
    saves_were_whole = all(trigger.kind == "kill" and not trigger.op for trigger in trial.triggers)
    for path, first in baseline.first.log.final_files.items():
        second = baseline.second.log.final_files.get(path)
        if not first or not second:
            continue
        if path not in final:
            is_read = any(f"{read}/".startswith(f"{template(path)}/") for read in read_back)
            if is_read or not saves_were_whole or not trial.log.final_files.get(path):
                continue
        if path not in trial.log.final_files:
            return Flaw("recovered", "final", f"the job ended without writing {path}")
        if (found := trial.log.final_files[path]) is None:
            return Flaw("recovered", "final", f"the job ended with {path} cut or damaged")
        expected = {key: value for key, value in first.items() if second.get(key) == value}
        keys = [k for k in differing_in_both(expected, found) if _alike(expected, found, k)]
        if keys and exactly:
            at = divergence_at(baseline.steps[-1], (0, 0), keys, expected, found)
            return diverged("state", at, f"in the final file {path}")
    return None


def _alike(expected: Mapping[str, str], found: Mapping[str, str], key: str) -> bool:
    return expected[key].rpartition(" ")[0] == found[key].rpartition(" ")[0]
