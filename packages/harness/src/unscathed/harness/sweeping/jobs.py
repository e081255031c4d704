"""A job: one entry of a matrix."""

import hashlib
import json
import re
from dataclasses import asdict, astuple, dataclass, replace

from unscathed.core.record.base import FORMAT
from unscathed.harness.scenarios.reference import Options

USUAL_MODEL = "default"
"""Stands for the pretrained model that a dense mode takes when none is named."""

EARLIER = "earlier"
"""Where `folders.set_aside` puts what a new run replaces, so no job may have that id."""

_READABLE_PART = 80


@dataclass(frozen=True, kw_only=True)
class Job:
    id: str = ""
    exp_name: str
    # The label that picks a machine: the runner type, or one node of it.
    runner: str
    runner_type: str
    image: str
    scenario: str
    mode: str
    model: str
    backend: str
    precision: str
    seed: int

    def identified(self) -> "Job":
        """The job with an id that changes when any setting does, so that no old result counts."""
        settings = json.dumps(astuple(replace(self, id="")))
        words = f"{self.exp_name}-{self.scenario}-{self.mode}-{self.runner}".lower()
        readable = re.sub(r"[^a-z0-9_]+", "-", words).strip("-_")[:_READABLE_PART].rstrip("-")
        return replace(self, id=f"{readable}-{hashlib.sha256(settings.encode()).hexdigest()[:12]}")

    def as_entry(self) -> dict[str, object]:
        settings = {name.replace("_", "-"): value for name, value in asdict(self).items()}
        return {**settings, "format": FORMAT}

    def options(self, **more: object) -> Options:
        names = ("scenario", "mode", "backend", "precision", "seed")
        settings = {name: getattr(self, name) for name in names}
        model = None if self.model == USUAL_MODEL else self.model
        place = {"job_id": self.id, "job_runner": self.runner, "job_image": self.image}
        return Options.model_validate({**settings, "model": model, **place, **more})
