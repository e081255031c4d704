"""Each setting's one spelling, from whatever was typed in a file, a flag or an entry."""

import difflib
import functools
import re
from collections.abc import Callable, Iterable

from unscathed.core.errors import UsageError
from unscathed.core.text import brief, unknown
from unscathed.execution.backends import BACKENDS
from unscathed.harness.scenarios.builtin import SCENARIOS
from unscathed.harness.scenarios.reference import Options, planned_mode
from unscathed.harness.sweeping.jobs import USUAL_MODEL
from unscathed.modes.models import MODELS, model_shape, require_splittable
from unscathed.modes.names import PRESETS, parse_mode

_LONGEST = 256
_MOST_RANKS = 4096
# GitHub passes a matrix's numbers through doubles, and rewrites long ones.
_LARGEST_SEED = 2**32 - 1


def label(text: str) -> str:
    """A name that the user chose. It may hold anything that fits on a line."""
    text = text.strip()
    if not 0 < len(text) <= _LONGEST or not text.isprintable():
        raise UsageError(f"{brief(text)!r} should be a name of 1 to {_LONGEST} visible characters.")
    return text


def spelled_as(kind: str, text: str, known: Iterable[str]) -> str:
    """The one of `known` that `text` names. As for GitHub's labels, case does not count."""
    spellings = {name.casefold(): name for name in known}
    if (name := spellings.get(text.strip().casefold())) is None:
        raise UsageError(unknown(kind, text.strip().casefold(), spellings.values()))
    return name


def image(text: str) -> str:
    text = text.strip()
    if text.lower() in ("", "null", "~"):
        return ""
    # It ends up on Docker's command line, where a space or a leading dash would add an option.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:/@#+-]*", label(text)):
        raise UsageError(f"{brief(text)!r} is not an image, such as example/trainer:1.0.")
    return text


def _scenario(text: str) -> str:
    name = spelled_as("scenario", text.replace("-", "_"), SCENARIOS)
    if SCENARIOS[name].needs_a_fault:
        raise UsageError(f"Scenario '{name}' needs faults, which a sweep cannot give. Use random.")
    return name


def _mode(text: str) -> str:
    try:
        mode = parse_mode(text)
    except UsageError as error:
        nearest = difflib.get_close_matches(text[:100].lower(), PRESETS, n=1)
        raise UsageError(str(error) + "".join(f" Did you mean '{n}'?" for n in nearest)) from None
    if mode.world_size > _MOST_RANKS:
        raise UsageError(f"Mode '{mode.name}' is over the limit of {_MOST_RANKS:,} ranks.")
    return mode.name


def _model(text: str) -> str:
    name = label(text)
    return name.lower() if name.lower() in (*MODELS, USUAL_MODEL) else name


def _seed(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,10}", text.strip()) or int(text) > _LARGEST_SEED:
        raise UsageError(
            f"The seed {brief(text)!r} is not a whole number from 0 to {_LARGEST_SEED}."
        )
    return str(int(text))


AXES: dict[str, Callable[[str], str]] = {
    "scenario": _scenario,
    "mode": _mode,
    "model": _model,
    "backend": lambda text: spelled_as("backend", text, BACKENDS),
    "precision": lambda text: spelled_as("precision", text, ("fp32", "bf16")),
    "seed": _seed,
}
DEFAULTS = {"model": USUAL_MODEL, "backend": "local", "precision": "fp32", "seed": "0"}


def model_for(mode: str, model: str) -> str:
    """The model that a mode trains, if it can split it. This machine's size does not count."""
    layout = parse_mode(mode)
    if layout.rollout == "dense":
        if model in MODELS:
            raise UsageError(f"Mode '{mode}' trains a pretrained model, so not '{model}'.")
        return model
    model = "tiny" if model == USUAL_MODEL else model
    require_splittable(layout, model_shape(model))
    return model


@functools.cache
def require_runnable(scenario: str, mode: str) -> None:
    planned_mode(Options(scenario=scenario, mode=mode))
