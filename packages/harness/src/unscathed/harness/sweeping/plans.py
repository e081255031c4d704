"""Reading a matrix back: a plan file, or one entry of it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from unscathed.core.errors import UnreadableError, UsageError
from unscathed.core.files import read_limited
from unscathed.core.record.base import FORMAT
from unscathed.core.text import brief
from unscathed.harness.inputs.yaml_file import Section, naming_mistakes
from unscathed.harness.inputs.yaml_values import Fields, Items, Parser, on_line
from unscathed.harness.sweeping.configs import MOST_JOBS, Image, Label
from unscathed.harness.sweeping.jobs import EARLIER, Job
from unscathed.harness.sweeping.values import AXES, DEFAULTS

_BYTES = 8 << 20


def _id(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", text) or text.lower() == EARLIER:
        raise UsageError(
            f"the id {brief(text)!r} cannot name the job's folder. Use up to 200 letters, digits, "
            f"dots, dashes and underscores, other than '{EARLIER}'."
        )
    return text


class _Entry(Section):
    format: str = ""
    id: Annotated[str, AfterValidator(_id)]
    exp_name: Label | None = None
    runner: Label
    runner_type: Label | None = None
    image: Image = ""
    scenario: Annotated[str, AfterValidator(AXES["scenario"])]
    mode: Annotated[str, AfterValidator(AXES["mode"])]
    model: Annotated[str, AfterValidator(AXES["model"])] = DEFAULTS["model"]
    backend: Annotated[str, AfterValidator(AXES["backend"])] = DEFAULTS["backend"]
    precision: Annotated[str, AfterValidator(AXES["precision"])] = DEFAULTS["precision"]
    seed: Annotated[str, AfterValidator(AXES["seed"])] = DEFAULTS["seed"]


class _PlanParser(Parser):
    # Room for the most jobs, each with all its keys.
    most_values, most_characters = 30 * MOST_JOBS, _BYTES


def load_plan(path: Path) -> list[Job]:
    with naming_mistakes(path):
        entries = _PlanParser(read_limited(path, _BYTES, "a plan")).document()
    if entries is None:
        raise UnreadableError(f"{path} is empty. Did the generator that was to write it fail?")
    if not isinstance(entries, Items) or not 0 < len(entries) <= MOST_JOBS:
        raise UnreadableError(
            f"{path}, line 1: a plan is a JSON array of 1 to {MOST_JOBS:,} jobs, as "
            "'unscathed sweep full-sweep' prints."
        )
    jobs: dict[str, Job] = {}
    for number, entry in enumerate(entries, start=1):
        with naming_mistakes(f"{path}, job {number}"), on_line(entry.line):
            job = _job(entry)
            if jobs.setdefault(job.id.lower(), job) is not job:
                raise UsageError(f"the id '{job.id}' is given twice.")
    return list(jobs.values())


def parse_entry(text: str) -> Job:
    with naming_mistakes("--entry"), on_line(1):
        return _job(Parser(os.fsencode(text)).document())


def _job(given: Any) -> Job:
    if not isinstance(given, Fields):
        raise UsageError("a job should be a JSON object.")
    # Before the keys are checked, since a later format may have others.
    if (version := str(given.get("format", FORMAT))) != str(FORMAT):
        raise UsageError(f"it has format {brief(version)}; this release reads {FORMAT}.")
    entry = _Entry.model_validate(given)
    return Job(
        **entry.model_dump(exclude={"format", "exp_name", "runner_type", "seed"}),
        exp_name=entry.exp_name or entry.id,
        runner_type=entry.runner_type or entry.runner,
        seed=int(entry.seed),
    )
