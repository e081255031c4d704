"""Reading the inputs and working through their tensors, for `diff` and for `digest`."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from unscathed.comparison.diffing.judging import is_integer, judge, judge_replicas
from unscathed.comparison.diffing.naming import align
from unscathed.comparison.diffing.options import Options
from unscathed.comparison.diffing.pairing import Pair, pair_up
from unscathed.comparison.diffing.report import DiffReport, TensorDiff
from unscathed.comparison.formats.contents import Contents, Digested, Entry, Item, Unreadable, label
from unscathed.comparison.formats.reading import read, read_log
from unscathed.comparison.formats.sources import close_files, reading_files
from unscathed.comparison.formats.tensor import Tensor
from unscathed.core.text import listing, natural_order, plural

T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and the total if that is known."""

# Pages stay mapped until this much has been read.
_RESIDENT_BYTES = 64 << 20
# Handling a tensor takes about as long as reading this many bytes.
_BYTES_PER_ITEM = 1 << 19
_NAMED_IN_WARNING = 8


def quietly(activity: str, done: int, total: int | None) -> None:
    pass


def _read_path(side: Any, description: str, progress: Progress, step_key: str | None) -> Contents:
    files = itertools.count()
    activity = f"Reading {description.lower()}"
    contents = read(os.fsdecode(side), lambda: progress(activity, next(files), None), step_key)
    close_files()
    return contents


def _read_object(side: object, description: str, other_side: Contents | None) -> Contents:
    from unscathed.comparison.formats.live import read_object

    return read_object(side, description, other_side)


def compare_sides(
    baseline: object,
    target: object,
    options: Options,
    progress: Progress = quietly,
    step_key: str | None = None,
) -> DiffReport:
    """A side is a path, or else an object in memory."""
    with reading_files():
        our_file, their_file = (
            _read_path(side, description, progress, step_key) if _is_path(side) else None
            for side, description in ((baseline, "The baseline"), (target, "The target"))
        )
        ours = our_file or _read_object(baseline, "The baseline", their_file)
        theirs = their_file or _read_object(target, "The target", our_file)
        if ours.stem and theirs.stem and ours.stem != theirs.stem and _is_folder(baseline, target):
            ours.warnings.append(
                f"The baseline's {ours.stem} was paired with the target's {theirs.stem}."
            )
        return _compare(ours, theirs, options, progress)


def compare_logs(
    baseline: str, target: str, step_key: str | None, options: Options, progress: Progress = quietly
) -> DiffReport:
    with reading_files():
        return _compare(read_log(baseline, step_key), read_log(target, step_key), options, progress)


def _compare(
    baseline: Contents, target: Contents, options: Options, progress: Progress
) -> DiffReport:
    align(baseline, target, options.rename)
    pairs = options.select(pair_up(_take(baseline), _take(target)))
    options.require_rules_fit(pairs)
    lone = [p.label for p in pairs if _is_lone_note(p)]
    pairs = [pair for pair in pairs if not _is_lone_note(pair)]
    uneven = list(dict.fromkeys(pair.name for pair in pairs if pair.uneven))
    integers = {pair.label for pair in pairs if _holds_integers(pair)}
    sizes = [_size(pair.baseline) + _size(pair.target) for pair in pairs]
    tensors = tuple(
        judge(pair, options.rules.for_name(*pair.spellings), options.ignore_dtype)
        for pair in _working_through(pairs, sizes, functools.partial(progress, "Comparing"))
    )
    warnings = [*baseline.warnings, *target.warnings, *_warnings(tensors, lone, uneven, integers)]
    return DiffReport(tensors, tuple(dict.fromkeys(warnings)))


def digest_side(path: str, progress: Progress = quietly, step_key: str | None = None) -> Contents:
    """What `path` holds, in natural order, with a digest in place of each tensor."""
    with reading_files():
        contents = _read_path(path, "The input", progress, step_key)
        for entries in (contents.entries, contents.other_files):
            entries.sort(key=lambda entry: natural_order(label(entry.name, entry.tags)))
            sizes = [_size(entry.item) for entry in entries]
            work = _working_through(entries, sizes, functools.partial(progress, "Digesting"))
            entries += list(map(_digested, work))
    return contents


def _digested(entry: Entry) -> Entry:
    item = entry.item
    if not isinstance(item, Tensor):
        return entry
    if disagreement := judge_replicas(entry.name, item, None, "input"):
        return entry._replace(item=Unreadable(str(disagreement.detail)))
    return entry._replace(item=Digested(item.dtype, item.shape, item.digest))


def _is_path(side: object) -> bool:
    return isinstance(side, str | os.PathLike)


def _is_folder(*sides: Any) -> bool:
    return all(_is_path(side) and os.path.isdir(side) for side in sides)


def _take(contents: Contents) -> Iterator[Entry]:
    """Hands the entries over, so that their memory is freed as they are paired."""
    entries, contents.entries = contents.entries, []
    yield from entries
    yield from contents.other_files


def _is_lone_note(pair: Pair) -> bool:
    return pair.role == "note" and (pair.baseline is None or pair.target is None)


def _holds_integers(pair: Pair) -> bool:
    items = (pair.baseline, pair.target)
    return all(isinstance(item, Tensor) and is_integer(item.dtype) for item in items)


def _size(item: Item | None) -> int:
    return item.size if isinstance(item, Tensor) else 0


def _working_through(
    work: list[T], sizes: Sequence[int], progress: Callable[[int, int], None]
) -> Iterator[T]:
    """Empties `work`."""
    total, done, resident = sum(sizes) + len(work) * _BYTES_PER_ITEM, 0, 0
    work.reverse()
    for size in sizes:
        progress(done, total)
        yield work.pop()
        done += size + _BYTES_PER_ITEM
        if (resident := resident + size) > _RESIDENT_BYTES:
            close_files()
            resident = 0


def _warnings(
    tensors: Sequence[TensorDiff], lone_notes: list[str], uneven: list[str], integers: set[str]
) -> Iterator[str]:
    if uneven:
        yield (
            f"One side has more copies of {listing(uneven, at_most=_NAMED_IN_WARNING)}, and each "
            "was compared. Unless the sides ran on different numbers of ranks, files are absent."
        )
    if loosened := [t.name for t in tensors if t.passed and t.mismatched and t.name in integers]:
        names = listing(loosened, at_most=_NAMED_IN_WARNING)
        yield f"A rule passed integers that differ, in {names}. Counters and RNG states should not."
    if nonfinite := [tensor for tensor in tensors if tensor.nonfinite_on_both]:
        count = sum(tensor.nonfinite_on_both for tensor in nonfinite)
        names = listing([tensor.name for tensor in nonfinite], at_most=_NAMED_IN_WARNING)
        yield f"Both sides have the same {plural(count, 'NaN or infinite value')}, in {names}."
    if lone_notes:
        names = listing(lone_notes, at_most=_NAMED_IN_WARNING)
        yield f"Not compared, being text that only one side has: {names}."
