"""What `unscathed list` lists."""

from collections.abc import Mapping

from unscathed.execution.trainer_commands import describe_trainer, trainer_is_installed
from unscathed.faults import KINDS, POINTS
from unscathed.harness.scenarios.builtin import SCENARIOS
from unscathed.modes import PRESETS

Catalogue = dict[str, list[dict[str, str]]]


def catalogue() -> Catalogue:
    return {
        "scenarios": _rows({name: scenario.description for name, scenario in SCENARIOS.items()}),
        "modes": _rows(PRESETS),
        "faults": _rows(KINDS),
        "points": _rows(POINTS),
        "bugs": describe_trainer()["bugs"] if trainer_is_installed() else [],
    }


def as_text(sections: Catalogue) -> str:
    blocks = []
    for title, rows in sections.items():
        width = max((len(row["name"]) for row in rows), default=0)
        lines = [f"  {row['name']:<{width}}  {row['description']}" for row in rows]
        blocks.append("\n".join([title.capitalize(), *lines]))
    return "\n\n".join(blocks)


def _rows(descriptions: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "description": text} for name, text in descriptions.items()]
