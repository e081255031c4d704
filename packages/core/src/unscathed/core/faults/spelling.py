"""From the text of a fault's settings to their values."""

import re
from collections.abc import Iterable
from typing import Any

from unscathed.core.errors import UsageError
from unscathed.core.faults.kinds import STAGES
from unscathed.core.text import unknown

EXAMPLE = "kill@step=2,point=before_allreduce,cell=-1"
COUNTS = ("step", "cell", "rank", "attempt", "engine", "steps")
KEYS = ("point", *COUNTS, "stage", "factor", "wake", "delay")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_settings(kind: str, settings: Iterable[tuple[str, str]], shown: str) -> dict[str, Any]:
    """The arguments of a Fault. `shown` names it in errors."""
    given: dict[str, Any] = {}
    for key, text in ((key.strip().lower(), text.strip().lower()) for key, text in settings):
        if key not in KEYS:
            raise UsageError(f"Fault {shown}: {unknown('key', key, KEYS)}")
        if key in given:
            raise UsageError(f"Fault {shown} gives {key} twice. Keep one.")
        if not text:
            raise UsageError(f"Fault {shown} gives {key} no value. Write it as {EXAMPLE}.")
        given[key] = _value(key, text, shown)
    if "stage" in given:
        if kind != "slow" or "point" in given:
            raise UsageError(f"Fault {shown} has a stage, which only 'slow' takes, for a point.")
        given["point"] = given.pop("stage")
    if "engine" in given and "cell" in given:
        raise UsageError(f"Fault {shown} gives both an engine and a cell. Keep one.")
    if "step" not in given and kind != "slow":
        raise UsageError(f"Fault {shown} has no step. Write it as {EXAMPLE}.")
    return {"step": 0, **given}


def _value(key: str, text: str, shown: str) -> object:
    if key in COUNTS:
        if not re.fullmatch(r"[+-]?[0-9]{1,7}(\.0+)?", text):
            raise UsageError(f"Fault {shown} needs a whole number of up to 7 digits for {key}.")
        return int(float(text))
    if key == "stage":
        if text not in STAGES:
            raise UsageError(f"Fault {shown}: {unknown('stage', text, STAGES)}")
        return STAGES[text]
    if key == "wake":
        if text not in _TRUTHS:
            raise UsageError(f"Fault {shown} needs true or false for wake.")
        return _TRUTHS[text]
    if key == "point" or (key, text) == ("delay", "random"):
        return text
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text):
        wanted = "seconds or 'random'" if key == "delay" else "a number such as 1.5"
        raise UsageError(f"Fault {shown} needs {wanted} for {key}.")
    return float(text)
