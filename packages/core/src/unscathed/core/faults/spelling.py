"""The keys of a fault, and how their values are written in `KIND@key=value,...`."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from unscathed.core.errors import UsageError
from unscathed.core.faults.points import POINTS, STAGES
from unscathed.core.text import unknown

EXAMPLE = "kill@step=2,point=before_allreduce,cell=-1"
COUNTS = (
    *("step", "cell", "rank", "attempt", "engine", "steps", "updates", "nth", "size", "writes"),
    *("to", "seconds"),
)
_SWITCHES = ("wake", "named", "waits", "cut", "timeout")
_WORDS = ("point", "op", "ranks", "loss")
KEYS = (*_WORDS, *COUNTS, "stage", "factor", "delay", "path", *_SWITCHES)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def spell(value: object) -> str:
    """A value as text. A comma or a space in a name is escaped as in a URL."""
    if isinstance(value, str):
        return quote(value, errors="surrogatepass")
    return str(value).lower()


def read_settings(kind: str, settings: Iterable[tuple[str, str]], shown: str) -> dict[str, Any]:
    """The arguments of a Fault. `shown` names it in errors."""
    given: dict[str, Any] = {}
    for key, text in ((key.strip().lower(), text.strip()) for key, text in settings):
        if key not in KEYS:
            raise UsageError(f"Fault {shown}: {unknown('key', key, KEYS)}")
        if key in given:
            raise UsageError(f"Fault {shown} gives {key} twice. Keep one.")
        if not text:
            raise UsageError(f"Fault {shown} gives {key} no value. Write it as {EXAMPLE}.")
        # The job has chosen these names, so their letter case counts.
        is_name = key == "path" or (key == "point" and text.lower() not in POINTS)
        given[key] = _name(text, shown) if is_name else _value(key, text.lower(), shown)
    if "stage" in given:
        if kind != "slow" or "point" in given:
            raise UsageError(f"Fault {shown} has a stage, which only 'slow' takes, for a point.")
        given["point"] = given.pop("stage")
    if "engine" in given and "cell" in given:
        raise UsageError(f"Fault {shown} gives both an engine and a cell. Keep one.")
    if not given.keys() & {"step", "updates"} and kind != "slow":
        raise UsageError(f"Fault {shown} has no step. Write it as {EXAMPLE}.")
    return {"step": 0, **given}


def _name(text: str, shown: str) -> str:
    try:
        return unquote(text, errors="surrogatepass")
    except UnicodeDecodeError:
        raise UsageError(f"Fault {shown} has a % escape that is not UTF-8.") from None


def _value(key: str, text: str, shown: str) -> object:
    if key in COUNTS:
        if not re.fullmatch(r"[+-]?[0-9]{1,15}(\.0+)?", text):
            raise UsageError(f"Fault {shown} needs a whole number of up to 15 digits for {key}.")
        return int(float(text))
    if key == "stage":
        if text not in STAGES:
            raise UsageError(f"Fault {shown}: {unknown('stage', text, STAGES)}")
        return STAGES[text]
    if key in _SWITCHES:
        if text not in _TRUTHS:
            raise UsageError(f"Fault {shown} needs true or false for {key}.")
        return _TRUTHS[text]
    if key in _WORDS or (key, text) == ("delay", "random"):
        return text
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", text):
        wanted = "seconds or 'random'" if key == "delay" else "a number such as 1.5"
        raise UsageError(f"Fault {shown} needs {wanted} for {key}.")
    return float(text)
