"""Reading a list of faults from YAML or JSON, in our words or as miles's actions."""

from pathlib import Path

from yaml import MappingNode, Node, ScalarNode

from unscathed.core.errors import UsageError
from unscathed.core.text import unknown
from unscathed.faults import Fault
from unscathed.faults.fault import fault_from_text
from unscathed.faults.spelling import KEYS
from unscathed.harness.yaml_nodes import Mistake, fields_of, items_of, read_yaml, text_of

_BYTES, _FAULTS = 256 << 10, 2000
_MILES_KEYS = {"at_rollout": "step", "cell_index": "cell"}
_MILES_ACTIONS = {
    "crash_before_allreduce": "exit",
    "stop_cell_at_end": "stop_cell",
    "start_cell_at_end": "start_cell",
}


def load_faults(path: Path) -> list[Fault]:
    return read_yaml(path, _faults, what="plan", needs="one fault", limit=_BYTES)


def _faults(root: Node) -> list[Fault]:
    listed = fields_of(root, ["faults"]).get("faults") if isinstance(root, MappingNode) else root
    if listed is None or not (nodes := items_of(listed, "faults", _FAULTS)):
        raise Mistake(root, "the plan has no faults.")
    return list(map(_fault, nodes))


def _fault(node: Node) -> Fault:
    try:
        if isinstance(node, ScalarNode):
            return Fault.parse(text_of(node))
        fields = fields_of(node, ("kind", *KEYS, "action", *_MILES_KEYS))
        given = {key: text_of(value) for key, value in fields.items()}
        given = {key: text for key, text in given.items() if text.lower() not in ("null", "~")}
        kind = _kind(given)
        settings = [(_MILES_KEYS.get(key, key), text) for key, text in given.items()]
        return fault_from_text(kind, settings, repr(kind[:50]))
    except UsageError as error:
        raise Mistake(node, str(error)) from None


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
