"""What only one side has, beside its state: whether that is a difference or is left out.

It is a difference wherever the other side could have it too. A folder of the same kind could have
a config.json, and a safetensors file could have metadata, but no safetensors file has
`requires_grad`.
"""

import dataclasses

from unscathed.comparison.diffing.pairing import Pair
from unscathed.comparison.formats.contents import ORDER, PATH, SUFFIX, Contents, Entry, Value
from unscathed.comparison.formats.flatten import AT_THE_TOP, EMPTY
from unscathed.comparison.formats.limits import NAMES_IN_A_WARNING
from unscathed.comparison.formats.sglang import ABSENT_RANKS
from unscathed.comparison.formats.torch_tensors import BUFFER_FLAGS, REQUIRES_GRAD
from unscathed.core.text import listing

# These formats record such traits wherever they hold, so one that is absent does not hold.
_RECORDING = ("pickle", "pickles of ranks", "distributed checkpoint", "json")
_WHEN_ABSENT = {
    **dict.fromkeys((REQUIRES_GRAD.name, EMPTY, *BUFFER_FLAGS), Value.of(False)),
    "__class__": Value("name", "torch.Tensor"),
}
_CHECKPOINT = "__checkpoint__"


def prepare(baseline: Contents, target: Contents) -> None:
    """Drops what the other side cannot be held to, and adds what tells two folders apart."""
    for side, other in ((baseline, target), (target, baseline)):
        if other.manifest_file:
            # A manifest that was written into its folder does not list itself.
            listed = {entry.name for entry in other.other_files}
            side.other_files = [
                e for e in side.other_files if e.name in listed or e.item != other.manifest_file
            ]
        if other.from_format_1 and not side.from_format_1:
            _reduce_to_format_1(side, other)
    if None in (baseline.stem, target.stem) or baseline.stem == target.stem:
        return
    if baseline.is_folder and target.is_folder:
        if baseline.formats and baseline.formats.get("") == target.formats.get(""):
            for side in (baseline, target):
                side.other_files.append(Entry(_CHECKPOINT, Value("link", side.stem or ".")))
        elif baseline.stem and target.stem:
            baseline.warnings.append(
                f"The baseline's {baseline.stem} was paired with the target's {target.stem}."
            )


def _reduce_to_format_1(side: Contents, manifest: Contents) -> None:
    known = {entry.name for entry in (*manifest.entries, *manifest.other_files)}
    lacking = []
    for entries in (side.entries, side.other_files, side.traits):
        lacking += [e.name for e in entries if e.since > 1 and e.name not in known]
        entries[:] = [_as_format_1(e) for e in entries if e.since == 1 or e.name in known]
    names = listing(dict.fromkeys(lacking), at_most=NAMES_IN_A_WARNING)
    if lacking:
        side.warnings.append(f"Not compared, since the manifest does not record them: {names}.")


def _as_format_1(entry: Entry) -> Entry:
    if isinstance(item := entry.item, Value) and item.format_1_digest:
        return entry._replace(item=dataclasses.replace(item, known_digest=item.format_1_digest))
    return entry


def select_judged(
    pairs: list[Pair], baseline: Contents, target: Contents
) -> tuple[list[Pair], list[str]]:
    """The pairs to judge, and the names of the notes and files that are left out."""
    files = [*baseline.other_files, *target.other_files]
    # Tensors count wherever they are, and so does a visible file that may hold some.
    side_files = {
        entry.name
        for entry in files
        if isinstance(entry.item, Value) or (entry.role == "foreign" and entry.since > 1)
    }
    of_one_kind = _are_folders_of_one_kind(baseline, target)
    # Where names are missing anyway, the traits that go with them would only add noise.
    has_gaps = any(pair.role == "state" and pair.is_lone for pair in pairs)
    judged, left_out = [], []
    for pair in pairs:
        if pair.role == "trait":
            if compared := _trait(pair, _shared_format(pair, baseline, target), has_gaps):
                judged.append(compared)
            continue
        if pair.is_lone and pair.name in side_files:
            counts = of_one_kind
        elif pair.is_lone and pair.role == "note":
            counts = _shared_format(pair, baseline, target) is not None
        else:
            counts = True
        if counts:
            judged.append(pair)
        else:
            left_out.append(pair.name)
    return judged, left_out


def _trait(pair: Pair, shared_format: str | None, has_gaps: bool) -> Pair | None:
    """The pair to judge, if both sides tell whether the trait holds."""
    x, y = pair.baseline, pair.target
    # Each format nests in its own way: JSON has no key 0, and safetensors has no lists.
    if any(isinstance(item, Value) and item.kind == PATH for item in (x, y)):
        if shared_format not in _RECORDING:
            return None
        return pair._replace(baseline=x or AT_THE_TOP, target=y or AT_THE_TOP)
    if x is None or y is None:
        absent = _WHEN_ABSENT.get(pair.name.replace("/", ".").rpartition(".")[2])
        if absent is None or has_gaps or shared_format not in _RECORDING:
            return None
        return pair._replace(baseline=x or absent, target=y or absent)
    if isinstance(x, Value) and isinstance(y, Value):
        of_other_keys_or_formats = x.kind.startswith((ORDER, SUFFIX)) and x.kind != y.kind
        if of_other_keys_or_formats or (has_gaps and pair.name.endswith(ABSENT_RANKS)):
            return None
    return pair


def _shared_format(pair: Pair, baseline: Contents, target: Contents) -> str | None:
    ours = baseline.format_of(pair.name)
    return ours if ours == target.format_of(pair.name) else None


def _are_folders_of_one_kind(baseline: Contents, target: Contents) -> bool:
    """Whether they have a format or a file's name in common."""
    if not (baseline.is_folder and target.is_folder):
        return False
    # A manifest of format 1 does not say what its formats were.
    if baseline.from_format_1 or target.from_format_1:
        return True
    ours, theirs = (
        {*side.formats.values(), *(entry.name for entry in side.other_files)}
        for side in (baseline, target)
    )
    return not ours.isdisjoint(theirs)
