"""Reading a matrix back: a plan file, or one entry of it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.record.base import FORMAT
from unscathed.core.text import brief, decode, unknown
from unscathed.harness.sweeping import values
from unscathed.harness.sweeping.configs import MOST_JOBS
from unscathed.harness.sweeping.jobs import EARLIER, ENTRY_KEYS, Job

_BYTES = 8 << 20
_KEYS = (*ENTRY_KEYS, "format")
_BETWEEN_ENTRIES = re.compile(r"[\s,]*")


def load_plan(path: Path) -> list[Job]:
    if not (text := _read(path)).strip():
        raise UnreadableError(f"{path} is empty. Did the generator that was to write it fail?")
    entries = _parse(text, str(path))
    if not isinstance(entries, list) or not 0 < len(entries) <= MOST_JOBS:
        raise UnreadableError(
            f"{path}, line 1: a plan is a JSON array of 1 to {MOST_JOBS:,} jobs, as "
            "'unscathed sweep full-sweep' prints."
        )
    jobs: dict[str, Job] = {}
    for number, (entry, line) in enumerate(zip(entries, _lines(text), strict=False), start=1):
        job = _job(entry, place := f"{path}, line {line}, job {number}")
        if job.id.lower() in jobs:
            raise UnreadableError(f"{place}: the id '{job.id}' is given twice.")
        jobs[job.id.lower()] = job
    return list(jobs.values())


def parse_entry(text: str) -> Job:
    return _job(_parse(text.removeprefix("\ufeff"), "--entry"), "--entry")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_BYTES + 1)
        if len(data) > _BYTES:
            raise UnreadableError(f"{path} is over the limit of {_BYTES >> 20} MiB for a plan.")
        return decode(data)
    except OSError as error:
        raise UnreadableError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UnreadableError(f"{path} is not UTF-8 text.") from None


def _parse(text: str, source: str) -> Any:
    """An object becomes a tuple of pairs, so that a key which is given twice shows."""
    try:
        return json.loads(text, object_pairs_hook=tuple, parse_int=str)
    except json.JSONDecodeError as error:
        raise UnreadableError(
            f"{source}, line {error.lineno}: this is not valid JSON: {error.msg}."
        ) from None
    except RecursionError:
        raise UnreadableError(f"{source} is nested too deeply.") from None


def _lines(array: str) -> Iterator[int]:
    """The line on which each item of a valid JSON array begins."""
    decoder = json.JSONDecoder(parse_int=str)
    line, start, end = 1, 0, array.index("[") + 1
    while gap := _BETWEEN_ENTRIES.match(array, end):
        line, start = line + array.count("\n", start, gap.end()), gap.end()
        yield line
        end = decoder.raw_decode(array, start)[1]


def _job(entry: object, place: str) -> Job:
    try:
        given = _fields(entry)
        axes = {
            axis: read(given[axis] if axis in given else values.DEFAULTS[axis])
            for axis, read in values.AXES.items()
        }
        runner = values.label(given["runner"])
        return Job(
            id=_id(given["id"]),
            exp_name=values.label(given.get("exp-name", given["id"])),
            runner=runner,
            runner_type=values.label(given.get("runner-type", runner)),
            image=values.image(given.get("image", "")),
            seed=int(axes.pop("seed")),
            **axes,
        )
    except UsageError as error:
        raise UnreadableError(f"{place}: {error}") from None


def _fields(entry: object) -> dict[str, str]:
    if not isinstance(entry, tuple):
        raise UsageError("a job should be a JSON object.")
    if (version := dict(entry).get("format", str(FORMAT))) != str(FORMAT):
        found = brief(version) if isinstance(version, str) else "that is not a whole number"
        raise UsageError(f"it has a format {found}; this release of unscathed reads {FORMAT}.")
    given: dict[str, str | None] = {}
    for key, value in entry:
        if (name := key.strip().lower().replace("_", "-")) not in _KEYS:
            raise UsageError(unknown("key", name, _KEYS))
        if name in given:
            raise UsageError(f"`{name}` is given twice.")
        if not isinstance(value, str | None):
            raise UsageError(f"`{name}` should be text or a whole number.")
        given[name] = value
    for needed in ("id", "runner", "scenario", "mode"):
        if not given.get(needed):
            raise UsageError(f"the job needs `{needed}`.")
    return {name: value for name, value in given.items() if value}


def _id(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", text) or text.lower() == EARLIER:
        raise UsageError(
            f"the id {brief(text)!r} cannot name the job's folder. Use up to 200 letters, digits, "
            f"dots, dashes and underscores, other than '{EARLIER}'."
        )
    return text
