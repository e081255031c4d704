"""The checkpoints and logs that a folder holds, and the prefixes that tell their names apart."""

from collections import Counter
from typing import NamedTuple

from unscathed.comparison.formats import format_1, hugging_face_shards
from unscathed.comparison.formats.contents import Contents, Entry, Value, trait, within

RANKS_SHARDS = "safetensors shards"
_SUFFIX_TRAIT = "__suffix__"


class Unit(NamedTuple):
    """One checkpoint or log, of one file or many."""

    stem: str
    suffix: str
    format: str
    entries: list[Entry]
    file_suffix: Value | None = None
    """Prefixes leave it out, so that formats pair up. It still tells ema.pt from ema.bak."""

    @property
    def traits(self) -> list[Entry]:
        if self.file_suffix is None or format_1.is_wanted():
            return []
        return [trait(_SUFFIX_TRAIT, self.file_suffix)]


def named_by_path(units: list[Unit]) -> Contents:
    """The units' entries, prefixed by their paths if there are several units. Empties `units`."""
    _merge_consolidated(units)
    if len(units) == 1 and all(entry.name for entry in units[0].entries):
        unit = units.pop()
        return Contents(unit.entries, unit.stem, traits=unit.traits, formats={"": unit.format})
    found, stems = Contents([]), Counter(unit.stem for unit in units)
    while units:
        unit = units.pop()
        prefix = unit.stem if stems[unit.stem] == 1 else unit.stem + unit.suffix
        found.entries += prefixed(prefix, unit.entries)
        found.traits += prefixed(prefix, unit.traits)
        found.formats[prefix] = unit.format
    return found


def prefixed(prefix: str, entries: list[Entry]) -> list[Entry]:
    return [entry._replace(name=within(prefix, entry.name, "/")) for entry in entries]


def _merge_consolidated(units: list[Unit]) -> None:
    """Make the shards in Hugging Face's `sharded/` replicas of the whole model beside it."""
    for shards in [unit for unit in units if unit.format == RANKS_SHARDS]:
        place = (shards.stem.removesuffix("sharded/model") + "model", "safetensors")
        for whole in [unit for unit in units if (unit.stem, unit.format) == place]:
            if entries := hugging_face_shards.consolidated(whole.entries, shards.entries):
                whole.entries[:] = entries
                units[:] = [unit for unit in units if unit is not shards]
