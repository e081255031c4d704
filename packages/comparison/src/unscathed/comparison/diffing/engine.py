"""Working through the tensors that were read, for `diff` and for `digest`."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from unscathed.comparison.diffing import one_sided
from unscathed.comparison.diffing.judging import judge, judge_replicas
from unscathed.comparison.diffing.labels import Labels
from unscathed.comparison.diffing.naming import align
from unscathed.comparison.diffing.options import Options
from unscathed.comparison.diffing.pairing import pair_up
from unscathed.comparison.diffing.report import DiffReport, one_line
from unscathed.comparison.diffing.tensor_diff import TensorDiff
from unscathed.comparison.formats.concealing import mask_names
from unscathed.comparison.formats.contents import Contents, Digested, Entry, Item, Unreadable, label
from unscathed.comparison.formats.limits import NAMES_IN_A_WARNING
from unscathed.comparison.formats.sources import close_files
from unscathed.comparison.formats.tensor import Tensor
from unscathed.core.errors import UsageError
from unscathed.core.text import listing, natural_order, plural

T = TypeVar("T")

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and the total if that is known."""

# Pages stay mapped until this much has been read.
_RESIDENT_BYTES = 64 << 20
# Handling a tensor takes about as long as reading this many bytes.
_BYTES_PER_ITEM = 1 << 19
_FORMAT_1 = (
    "A manifest of format 1 does not cover hidden files, links, white space at the ends of text "
    "files, lines above a log's header, the order of layers, requires_grad or a dict's attributes. "
    "Run 'unscathed digest' again for one that does."
)


def compare_contents(
    baseline: Contents, target: Contents, options: Options, progress: Progress
) -> DiffReport:
    mask_names(baseline)
    mask_names(target)
    align(baseline, target, options.rename)
    one_sided.prepare(baseline, target)
    pairs = pair_up(_take(baseline), _take(target))
    labels = Labels(pairs, baseline, target)
    pairs = options.select(pairs)
    options.require_rules_fit(pairs)
    pairs, left_out = one_sided.select_judged(pairs, baseline, target)
    if all(pair.role == "trait" for pair in pairs):
        raise UsageError("Nothing is left to compare after the includes and excludes.")
    uneven = list(dict.fromkeys(p.name for p in pairs if p.uneven and p.role != "trait"))
    sizes = [_size(pair.baseline) + _size(pair.target) for pair in pairs]
    checkpoints = labels.checkpoints_among(pairs)
    tensors = []
    for pair in _with_progress(pairs, sizes, functools.partial(progress, "Comparing")):
        found = judge(pair, options.rules.for_name(*pair.spellings), options.ignore_dtype)
        if pair.role != "trait" or found.status != "identical":
            tensors.append(labels.add_to(found, pair.name))
    warnings = [*baseline.warnings, *target.warnings, *_warnings(tensors, left_out, uneven)]
    if baseline.from_format_1 or target.from_format_1:
        warnings.append(_FORMAT_1)
    return DiffReport(tuple(tensors), tuple(dict.fromkeys(map(one_line, warnings))), checkpoints)


def digest_entries(contents: Contents, progress: Progress) -> None:
    """Put the entries in natural order, with a digest in place of each tensor."""
    mask_names(contents)
    for entries in (contents.entries, contents.other_files, contents.traits):
        entries.sort(key=lambda entry: natural_order(label(entry.name, entry.tags)))
        sizes = [_size(entry.item) for entry in entries]
        work = _with_progress(entries, sizes, functools.partial(progress, "Digesting"))
        entries += list(map(_digested, work))


def _digested(entry: Entry) -> Entry:
    item = entry.item
    if not isinstance(item, Tensor):
        return entry
    if disagreement := judge_replicas(entry.name, item, None, "input"):
        return entry._replace(item=Unreadable(str(disagreement.detail)))
    return entry._replace(item=Digested(item.dtype, item.shape, item.digest))


def _take(contents: Contents) -> Iterator[Entry]:
    """Hands the entries over, so that their memory is freed as they are paired."""
    entries, contents.entries = contents.entries, []
    yield from entries
    yield from contents.other_files
    yield from contents.traits


def _size(item: Item | None) -> int:
    return item.size if isinstance(item, Tensor) else 0


def _with_progress(
    work: list[T], sizes: Sequence[int], progress: Callable[[int, int], None]
) -> Iterator[T]:
    """Yield the items of `work`, which ends up empty, and let go of files along the way."""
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
    tensors: Sequence[TensorDiff], left_out: list[str], uneven: list[str]
) -> Iterator[str]:
    if uneven:
        yield (
            f"One side has more copies of {listing(uneven, at_most=NAMES_IN_A_WARNING)}, as it ran "
            "on more ranks. Each was compared."
        )
    if nonfinite := [tensor for tensor in tensors if tensor.nonfinite_on_both]:
        count = sum(tensor.nonfinite_on_both for tensor in nonfinite)
        names = listing([tensor.name for tensor in nonfinite], at_most=NAMES_IN_A_WARNING)
        yield f"Both sides have the same {plural(count, 'NaN or infinite value')}, in {names}."
    if left_out:
        names = listing(dict.fromkeys(left_out), at_most=NAMES_IN_A_WARNING)
        yield f"Not compared, being beside the data on one side only: {names}."
