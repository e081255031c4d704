import pytest

from unscathed.modes import PRESETS

TEXT_PRESETS = [name for name in PRESETS if "rollout" not in name and "node" not in name]


def presets(*in_every_run):
    """All of them. Those that are not named are left to the scheduled run."""
    assert set(in_every_run) <= PRESETS.keys()
    marks = {name: [] if name in in_every_run else pytest.mark.scheduled_only for name in PRESETS}
    return [pytest.param(name, marks=marks[name]) for name in PRESETS]
