"""Reading a list of faults from YAML or JSON, in our words or as miles's actions."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf, create_model, model_validator

from unscathed.core.errors import UsageError
from unscathed.core.faults.fault import fault_from_text
from unscathed.core.faults.spelling import KEYS
from unscathed.core.text import unknown
from unscathed.faults import Fault
from unscathed.harness.inputs.yaml_file import Section, load_yaml
from unscathed.harness.inputs.yaml_values import Fields, Items

_BYTES, _FAULTS = 256 << 10, 2000
_MILES_KEYS = {"at_rollout": "step", "cell_index": "cell"}
_MILES_ACTIONS = {
    "crash_before_allreduce": "exit",
    "stop_cell_at_end": "stop_cell",
    "start_cell_at_end": "start_cell",
}
# The values stay text, since `faults` reads them just as it reads those of --fault.
_FIELDS: Any = dict.fromkeys(("kind", *KEYS, "action", *_MILES_KEYS), (str, ""))
_FaultKeys = create_model("_FaultKeys", __base__=Section, **_FIELDS)


def _fault(item: Any) -> Fault:
    if isinstance(item, str):
        return Fault.parse(item)
    given = _FaultKeys.model_validate(item).model_dump(exclude_unset=True)
    kind = _kind(given)
    settings = [(_MILES_KEYS.get(key, key), text) for key, text in given.items()]
    return fault_from_text(kind, settings, repr(kind[:50]))


def _scenario_fault(item: Any) -> Fault:
    fault = _fault(item)
    fault.require_fit_for_a_scenario()
    return fault


FaultItem = Annotated[InstanceOf[Fault], BeforeValidator(_fault)]
"""A fault in a YAML list: its text, or its keys."""


class _PlanFile(Section):
    faults: list[Annotated[InstanceOf[Fault], BeforeValidator(_scenario_fault)]] = Field(
        min_length=1, max_length=_FAULTS
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_a_bare_list(cls, root: Any) -> Any:
        return Fields(root.line, {"faults": root}) if isinstance(root, Items) else root


def load_faults(path: Path) -> list[Fault]:
    return load_yaml(path, _PlanFile, what="plan", limit=_BYTES).faults


def _kind(given: dict[str, str]) -> str:
    if ("kind" in given) == ("action" in given):
        raise UsageError("a fault needs either a `kind` or an `action`.")
    if "kind" in given:
        return given.pop("kind")
    if (action := given.pop("action").strip().lower()) not in _MILES_ACTIONS:
        raise UsageError(unknown("action", action, _MILES_ACTIONS))
    if not given.keys() & {"at_rollout", "step"}:
        raise UsageError(f"the action {action} needs `at_rollout`.")
    if "point" in given:
        raise UsageError(f"the action {action} has its own point. Use `kind` to choose one.")
    return _MILES_ACTIONS[action]
